"""Python functions that run on a pool: `@task.warmfleet`, and what a batch shares with it."""
