"""The trigger of a batch. Airflow stores a trigger's class path, so the class must stay in this module."""

from warmfleet.airflow.logs.batch_progress import BatchProgressLog
from warmfleet.airflow.triggers import JobTrigger


class BatchTrigger(JobTrigger):
    """Waits for a batch, and logs its counts, its rate and the time left."""

    progress_class = BatchProgressLog
