"""Copies the files that jobs have left to where `outputs_to` says."""

import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

from warmfleet.airflow.storage.paths import publish
from warmfleet.client import Client
from warmfleet.model.statuses import JobStatus
from warmfleet.model.views import Job
from warmfleet.runtime.values.nodes import FOLDER

if TYPE_CHECKING:
    from airflow.sdk import ObjectStoragePath


def copy_outputs(client: Client, job: Job, target: "ObjectStoragePath") -> int:
    """Copy a job's output files, and return their number. Each item of a batch has a folder named by its index."""
    if job.batch is None:
        return _copy(client, job.outputs, target) if job.outputs else 0
    count, previous = 0, None
    for item in client.results(job.id):
        # Equal items may reuse one cached job.
        source = item.job_id, item.index // (job.batch.chunk_size or 1)
        if item.status is JobStatus.SUCCEEDED and item.outputs and source != previous:
            count += _copy(client, item.outputs, target / str(item.index))
        previous = source
    return count


def _copy(client: Client, outputs: str, target: "ObjectStoragePath") -> int:
    count = 0
    with tempfile.TemporaryDirectory(prefix="warmfleet-outputs-") as temporary:
        folder = Path(temporary).resolve()
        client.download_outputs(outputs, folder)
        for file in folder.rglob("*"):
            name = file.relative_to(folder)
            # A link that led out of the folder would publish a file of Airflow's machine.
            if name.parts[0] != FOLDER and file.is_file() and file.resolve().is_relative_to(folder):
                publish(file.resolve(), target.joinpath(*name.parts))
                count += 1
    return count
