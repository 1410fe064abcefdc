"""The synchronous client."""

import datetime
import os
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import IO

from pydantic import JsonValue

from warmfleet.client.handles import JobRef, split_outputs
from warmfleet.client.http import calls
from warmfleet.client.sync.fleets import FleetMethods
from warmfleet.client.sync.jobs import JobMethods
from warmfleet.client.sync.sessions import SessionMethods
from warmfleet.model.errors import WarmfleetError
from warmfleet.model.identity import Owner
from warmfleet.model.spec import LocalPath, Upload
from warmfleet.model.views import Changes, ControllerInfo
from warmfleet.model.worker_time import Grouping, UsageReport


class Client(FleetMethods, JobMethods, SessionMethods):
    """A synchronous client of one controller. Threads may share it, and so may the children of a fork."""

    def info(self) -> ControllerInfo:
        """Return the controller's identity, version and limits."""
        return self._send(calls.info())

    def metrics(self) -> str:
        """Return the controller's metrics, in Prometheus's text format."""
        return self._send(calls.metrics())

    def changes(self, after: int | None = None, wait: float = 0) -> Changes:
        """Return what has changed since revision `after`, waiting at most `wait` seconds for a change."""
        return self._send(calls.changes(after, wait))

    def owners(self, deployment: str | None = None) -> list[Owner]:
        """Return the DAG runs that still own a fleet or a job."""
        return self._send(calls.owners(deployment))

    def end_owner(self, owner: Owner, reason: str | None = None) -> None:
        """Start the removal of all that a DAG run owns, and let it submit nothing more."""
        self._send(calls.end_owner(owner, reason))

    def usage(
        self,
        by: Sequence[Grouping] = ("day", "dag"),
        *,
        days: int | None = None,
        since: datetime.date | str | None = None,
        until: datetime.date | str | None = None,
        fleet: str | None = None,
        deployment: str | None = None,
        dag_id: str | None = None,
        run_id: str | None = None,
        task_id: str | None = None,
        dag_ids: Sequence[str] | None = None,
        unowned: bool = True,
    ) -> UsageReport:
        """Return worker time and its estimated cost, with a row for each group.

        :param by: any of `day`, `fleet`, `dag`, `run` and `task`.
        :param days: count only the last so many days of UTC, today included.
        :param unowned: whether to count the time that belongs to no DAG run.
        """
        period = {"days": days, "since": since, "until": until}
        run = {"deployment": deployment, "dag_id": dag_id, "run_id": run_id, "task_id": task_id}
        return self._send(calls.usage(by=by, fleet=fleet, dag_ids=dag_ids, unowned=unowned, **period, **run))

    def refresh_requirements(self) -> int:
        """Have new versions and jobs resolve their requirements afresh. Return how many sets that concerns."""
        return self._send(calls.refresh_requirements()).count

    def upload(self, path: str | os.PathLike[str], *, use_gitignore: bool = True) -> Upload:
        """Send a file or folder, unless the controller already has its content.

        :param use_gitignore: if False, only a `.skyignore` leaves files out.
        """
        return self._uploader().upload(LocalPath(path=os.fspath(path)), use_gitignore=use_gitignore)

    def upload_items(self, items: Iterable[JsonValue]) -> Upload:
        """Send the items of a batch, for `Batch(items=...)`."""
        return self._uploader().upload_items(items)

    def download(self, digest: str, sink: IO[bytes]) -> None:
        """Replace the content of a seekable file with a file from the controller's store."""
        self._send(calls.get_file(digest, sink))

    def download_outputs(self, job: JobRef, folder: str | os.PathLike[str]) -> Path:
        """Unpack what a job left in `$WARMFLEET_OUTPUTS` into a folder, and return that folder.

        :param job: also `job://ID`. With `job://ID/path`, only that file or folder is fetched. It is placed at the same
            path under `folder`, and that place is returned.
        """
        from warmfleet.system.archive import ArchiveError, unpack

        job, path = split_outputs(job)
        with tempfile.TemporaryFile() as archive:
            self._send(calls.outputs(job, archive, path))
            archive.seek(0)
            try:
                unpack(archive, Path(folder, path), path)
            except (ArchiveError, OSError) as error:
                raise WarmfleetError(f"Cannot unpack the job's outputs into {folder}: {error}") from None
        return Path(folder, path)
