"""The `@task.warmfleet` decorator."""
