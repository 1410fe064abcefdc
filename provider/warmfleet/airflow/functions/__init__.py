"""Python functions as they are sent to a worker, for both `@task.warmfleet` and `PoolBatchOperator`."""
