"""Runs jobs and batches on an in-process worker, and keeps their records."""

import dataclasses
import itertools
import json
import shutil
import time
from pathlib import Path
from typing import Any

from warmfleet.airflow.in_process.files import Files
from warmfleet.airflow.in_process.worker import Work, Worker
from warmfleet.model.errors import InvalidInputError, NotFoundError
from warmfleet.model.requests import Batch, BatchResults
from warmfleet.model.spec import Upload
from warmfleet.model.statuses import JobStatus
from warmfleet.model.views import BatchProgress, ItemResult, Job
from warmfleet.runtime.values.nodes import escape

CONTROLLER_ID = "in-process"
_SHOWN_FAILURES = 5


class Jobs:
    """Every job of this process. Each method that makes a job returns it once it has ended."""

    def __init__(self, files: Files) -> None:
        self._files = files
        self._ids = itertools.count(1)
        self._jobs: dict[int, Job] = {}
        self.logs: dict[int, str] = {}
        self.results: dict[int, list[ItemResult]] = {}

    def get(self, job_id: int) -> Job:
        if job_id not in self._jobs:
            raise NotFoundError(f"There is no job {job_id}. With [warmfleet] in_process, a job lasts for one process.")
        return self._jobs[job_id]

    def record(self, job_id: int | None = None, **fields: Any) -> Job:
        job_id, now = job_id or next(self._ids), time.time()
        self._jobs[job_id] = Job(id=job_id, controller_id=CONTROLLER_ID, submitted_at=now, revision=1, **fields)
        return self._jobs[job_id]

    def run(self, worker: Worker, work: Work, retries: int = 0, **fields: Any) -> Job:
        job_id = next(self._ids)
        outputs = self._files.outputs_of(job_id)
        for attempt in range(1, retries + 2):
            shutil.rmtree(outputs, ignore_errors=True)
            if (outcome := worker.run(job_id, attempt, work)).exit_code == 0:
                break
        self.logs[job_id] = outcome.log
        return self.record(
            job_id,
            kind="command" if work.call is None else "function",
            status=JobStatus.FAILED if outcome.exit_code else JobStatus.SUCCEEDED,
            exit_code=outcome.exit_code,
            reason=outcome.reason,
            result=outcome.result,
            encoded=outcome.encoded,
            outputs=f"job://{job_id}" if any(outputs.iterdir()) else None,
            attempts=attempt,
            **fields,
        )

    def run_batch(self, worker: Worker, work: Work, batch: Batch, **fields: Any) -> Job:
        """Run a batch's items in order, until more of them have failed than it allows."""
        batch_id, size = next(self._ids), batch.chunk_size or 1
        items, encoded = self._items_of(batch)
        results: list[ItemResult] = []
        failures: list[Job] = []
        failed = 0
        pending = [(start, items[start : start + size]) for start in reversed(range(0, len(items), size))]
        while pending:
            start, chunk = pending.pop()
            item = chunk if batch.chunk_size else chunk[0]
            each = dataclasses.replace(work, item=(item,), item_encoded=encoded, item_index=start)
            place: dict[str, Any] = {"parent_id": batch_id, "chunk": start // size}
            if len(chunk) < min(size, len(items) - start // size * size):
                place["part"] = (start, start + len(chunk))
            job = self.run(worker, each, batch.item_retries, **place, **fields)
            if job.status is JobStatus.FAILED and batch.split_failed_chunks and (half := len(chunk) // 2):
                pending += [(start + half, chunk[half:]), (start, chunk[:half])]
                continue
            splits = batch.chunk_size and isinstance(job.result, list) and len(job.result) == len(chunk)
            values: Any = job.result if splits else [job.result] * len(chunk)
            shared: dict[str, Any] = {"job_id": job.id, "reason": job.reason, "encoded": job.encoded}
            shared |= {"status": job.status, "outputs": job.outputs, "item_encoded": encoded}
            results += [ItemResult(index=start + at, item=chunk[at], result=x, **shared) for at, x in enumerate(values)]
            if job.status is JobStatus.FAILED:
                failures.append(job)
                if (failed := failed + len(chunk)) > batch.max_failures:
                    break
        first = tuple(job.id for job in failures[:_SHOWN_FAILURES])
        counts = BatchProgress(
            total=len(items), succeeded=len(results) - failed, failed=failed, running=0, first_failed_jobs=first
        )
        self.results[batch_id] = results + [
            ItemResult(index=at, status=None, item=items[at], item_encoded=encoded)
            for at in range(len(results), len(items))
        ]
        if failed <= batch.max_failures:
            return self.record(batch_id, kind="batch", status=JobStatus.SUCCEEDED, batch=counts, **fields)
        last = failures[-1]
        reason = f"More items failed than `max_failures` allows. The last was job {last.id}: {last.reason}"
        return self.record(batch_id, kind="batch", status=JobStatus.FAILED, reason=reason, batch=counts, **fields)

    def _items_of(self, batch: Batch) -> tuple[list[Any], bool]:
        """Return a batch's items, and whether they are encoded."""
        source = batch.items
        if isinstance(source, BatchResults) and source.failed_items:
            left = [each for each in self.results[self.get(source.job_id).id] if each.status is not JobStatus.SUCCEEDED]
            return [each.item for each in left], any(each.item_encoded for each in left)
        if isinstance(source, BatchResults):
            good = [each for each in self.results[self.get(source.job_id).id] if each.status is JobStatus.SUCCEEDED]
            encoded = any(each.encoded for each in good)
            return [each.result if each.encoded == encoded else escape(each.result) for each in good], encoded
        path = self._files.archive(source.digest) if isinstance(source, Upload) else self._files.find(source)
        with _only_file(path).open(encoding="utf-8-sig") as lines:
            return [json.loads(line) for line in lines if line.strip()], batch.encoded


def _only_file(path: Path) -> Path:
    """Return the path of a file, or of the one JSON Lines file in a folder."""
    if path.is_file():
        return path
    files = [each for each in path.rglob("*") if each.is_file()]
    likely = [each for each in files if each.suffix == ".jsonl"] or files
    if len(likely) != 1:
        raise InvalidInputError("items: name one JSON Lines file, as in job://ID/FILE.")
    return likely[0]
