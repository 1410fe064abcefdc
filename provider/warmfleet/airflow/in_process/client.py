"""The part of `warmfleet.Client` that the operators of pools and jobs use, served by this process."""

import atexit
import functools
import os
import secrets
import shutil
import time
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NoReturn

from warmfleet.airflow.in_process.files import Files
from warmfleet.airflow.in_process.jobs import CONTROLLER_ID, Jobs
from warmfleet.airflow.in_process.worker import LocalFunction, Work, Worker
from warmfleet.client.handles import FleetHandle, FleetRef, JobRef, job_id, split_outputs
from warmfleet.model.base import FleetKind
from warmfleet.model.errors import InvalidInputError
from warmfleet.model.identity import Owner
from warmfleet.model.requests import Batch, FunctionCall, FunctionSource
from warmfleet.model.spec import JobOutputs, Spec, Upload
from warmfleet.model.statuses import FleetStatus, JobStatus
from warmfleet.model.views import Applied, Fleet, ItemResult, Job, LogPage, Removal, ResultPage
from warmfleet.runtime.values.nodes import dumps


class NeedsControllerError(InvalidInputError, AttributeError):
    """A task has asked for what only a real controller can do."""

    def __init__(self, what: str) -> None:
        super().__init__(
            f"{what} needs a controller, and [warmfleet] in_process is on. Turn it off, or leave this task out with "
            "dag.test(mark_success_pattern=...)."
        )


class InProcessClient:
    """Each method does what its namesake in `Client` does. A pool of any name exists, and is ready at once."""

    def __init__(self) -> None:
        self._files = Files()
        self._jobs = Jobs(self._files)
        self._specs: dict[str, Spec] = {}
        self._functions: dict[str, LocalFunction] = {}
        # Those of the latest DAG run only, so that no warm value, which may hold a mock, reaches the next test.
        self._workers: dict[str | None, Worker] = {}
        self._run: Owner | None = None
        atexit.register(self._end_workers)

    def __getattr__(self, name: str) -> NoReturn:
        raise NeedsControllerError(f"`Client.{name}`")

    def pinned(self, controller_id: str | None) -> "InProcessClient":
        if controller_id not in (None, CONTROLLER_ID):
            raise NeedsControllerError(f"A handle or value from the controller {controller_id}")
        return self

    def info(self) -> SimpleNamespace:
        return SimpleNamespace(id=CONTROLLER_ID)

    def stand_in_for(self, function: LocalFunction) -> FunctionSource:
        """Return what a call carries in place of its source, by which `submit` finds the function itself."""
        key = secrets.token_hex(8)
        self._functions[key] = function
        return FunctionSource(name=key, source="")

    def apply(self, name: str, spec: Spec, *, kind: FleetKind, **_: Any) -> Applied:
        fleet = self.status(name, kind=kind)
        self._specs[name] = spec
        return Applied(fleet=fleet, version=fleet.version, changed=True)

    def status(self, fleet: FleetRef, *, kind: FleetKind | None = None) -> Fleet:
        if kind == "service":
            raise NeedsControllerError("A service")
        name = _name_of(fleet)
        counts: dict[str, Any] = dict.fromkeys(("ready_replicas", "target", "min_replicas", "max_replicas"), 1)
        return Fleet(
            **counts,
            id=name,
            controller_id=CONTROLLER_ID,
            name=name,
            kind="pool",
            status=FleetStatus.READY,
            registered=True,
            ready=True,
            version=1,
            policy="",
            requested_resources="",
            created_at=time.time(),
            revision=1,
        )

    def find(self, fleet: FleetRef, *, kind: FleetKind | None = None) -> Fleet | None:
        return self.status(fleet) if _name_of(fleet) in self._specs and kind != "service" else None

    def fleets(self, *, pattern: str = "*", kind: FleetKind | None = None) -> list[Fleet]:
        return [fleet for name in self._specs if fnmatchcase(name, pattern) and (fleet := self.find(name, kind=kind))]

    def wait_for(self, waiter: object, *, current: Fleet, **_: Any) -> Fleet:
        return current

    def down(self, fleet: FleetRef, *_: Any, **__: Any) -> list[Removal]:
        self._specs.pop(_name_of(fleet), None)
        return [Removal(name=_name_of(fleet), gone=True)]

    def submit(
        self,
        spec: Spec,
        pool: FleetRef | None = None,
        *,
        name: str,
        owner: Owner,
        function: FunctionCall | None = None,
        batch: Batch | None = None,
        reserve: bool = False,
        reservation: JobRef | None = None,
        **_: Any,
    ) -> Job:
        pool_name = self.job(reservation).pool if reservation is not None else pool and _name_of(pool)
        fields: dict[str, Any] = {"name": name, "pool": pool_name, "pool_id": pool_name, "replica_id": 1}
        if reserve:
            return self._jobs.record(kind="reservation", status=JobStatus.RUNNING, **fields)
        if function is None and spec.run is None:
            raise InvalidInputError("The job has nothing to run. Give it `run`.")
        work = Work(spec, function, None if function is None else self._functions.pop(function.function.name))
        worker = self._worker(fields["pool"], owner)
        if batch is None:
            return self._jobs.run(worker, work, **fields)
        return self._jobs.run_batch(worker, work, batch, **fields)

    def job(self, job: JobRef) -> Job:
        return self._jobs.get(job_id(job))

    def cancel(self, job: JobRef, *_: Any, **__: Any) -> Job:
        return self.job(job)

    def cancel_jobs(self, *_: Any, **__: Any) -> list[int]:
        return []

    def log_page(self, job: JobRef, *, offset: int = 0, tail: int | None = None, **_: Any) -> LogPage:
        log = self._jobs.logs.get(job_id(job), "").encode()
        text = b"".join(log.splitlines(keepends=True)[-tail:]) if tail else log[offset:]
        start, end = len(log) - len(text), len(log)
        ended: dict[str, Any] = {"complete": True, "job_ended": True, "attempt": 1, "attempts": 1}
        return LogPage(text=text.decode(), offset=start, next_offset=end, size=end, **ended)

    def results(self, batch: JobRef, *, failed: bool = False) -> Iterator[ItemResult]:
        items = self._jobs.results[self.job(batch).id]
        # Copies, as the hook writes into the references among them.
        return (each.model_copy(deep=True) for each in items if not failed or each.status is JobStatus.FAILED)

    def result_page(self, batch: JobRef, offset: int = 0, limit: int | None = None) -> ResultPage:
        items = tuple(self.results(batch))
        end = len(items) if limit is None else offset + limit
        return ResultPage(items=items[offset:end], next=end if end < len(items) else None)

    def upload(self, path: str | os.PathLike[str], **_: Any) -> Upload:
        upload = Upload(digest=secrets.token_hex(32))
        _copy(Path(path), self._files.archive(upload.digest))
        return upload

    def upload_items(self, items: Iterable[Any]) -> Upload:
        upload = Upload(digest=secrets.token_hex(32))
        self._files.archive(upload.digest).write_text("".join(f"{dumps(each)}\n" for each in items), encoding="utf-8")
        return upload

    def download_outputs(self, job: JobRef, folder: str | os.PathLike[str]) -> Path:
        job, path = split_outputs(job)
        return _copy(self._files.find(JobOutputs(job_id=self.job(job).id, path=path)), Path(folder, path))

    def _worker(self, pool: str | None, owner: Owner) -> Worker:
        if owner != self._run:
            self._end_workers()
            self._run = owner
        if pool not in self._workers:
            self._workers[pool] = Worker(self._files, self._specs.get(pool or "", Spec()))
        return self._workers[pool]

    def _end_workers(self) -> None:
        while self._workers:
            self._workers.popitem()[1].close()


@functools.cache
def in_process_client() -> InProcessClient:
    """Return the one client of this process, so that each task finds what the tasks before it have left."""
    return InProcessClient()


def _name_of(fleet: FleetRef) -> str:
    return fleet if isinstance(fleet, str) else FleetHandle.of(fleet).name


def _copy(source: Path, target: Path) -> Path:
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir():
        shutil.copytree(source, target, dirs_exist_ok=True)
    else:
        shutil.copy2(source, target)
    return target
