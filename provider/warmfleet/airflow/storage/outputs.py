"""Copies the files that jobs have left to where `outputs_to` says."""

import os
import tempfile
from collections.abc import Iterator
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
        for entry in folder.iterdir():
            for file in _files_at(entry, (folder,)) if entry.name != FOLDER else ():
                publish(file.resolve(), target.joinpath(*file.relative_to(folder).parts))
                count += 1
    return count


def _files_at(path: Path, above: tuple[Path, ...]) -> Iterator[Path]:
    """Yield the files at or under a path, following links. `above` has the real folders that lead to it."""
    real = Path(os.path.realpath(path))
    # A link that led out of the outputs would publish a file of Airflow's machine.
    if real in above or not real.is_relative_to(above[0]):
        return
    if real.is_dir():
        for entry in path.iterdir():
            yield from _files_at(entry, (*above, real))
    elif real.is_file():
        yield path
