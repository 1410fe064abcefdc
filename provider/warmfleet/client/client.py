"""The synchronous client."""

import os
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import IO

from pydantic import JsonValue

from warmfleet.client import calls
from warmfleet.client.fleets import FleetMethods
from warmfleet.client.handles import JobRef
from warmfleet.client.jobs import JobMethods
from warmfleet.model.errors import WarmfleetError
from warmfleet.model.identity import Owner
from warmfleet.model.views import Changes, ControllerInfo
from warmfleet.spec.models import LocalPath, Upload


class Client(FleetMethods, JobMethods):
    """Talks to one controller. Threads may share it, and so may the children of a fork."""

    def info(self) -> ControllerInfo:
        return self._send(calls.info())

    def metrics(self) -> str:
        """The controller's metrics, in Prometheus's text format."""
        return self._send(calls.metrics())

    def changes(self, after: int | None = None, wait: float = 0) -> Changes:
        """What has changed since revision `after`, waiting at most `wait` seconds for anything to."""
        return self._send(calls.changes(after, wait))

    def owners(self, deployment: str | None = None) -> list[Owner]:
        """The DAG runs that still own something."""
        return self._send(calls.owners(deployment))

    def end_owner(self, owner: Owner, reason: str | None = None) -> None:
        """Start the removal of all that a DAG run owns, and let it submit nothing more."""
        self._send(calls.end_owner(owner, reason))

    def upload(self, path: str | os.PathLike[str]) -> Upload:
        """Send a file or folder, unless the controller has it."""
        return self._uploader().upload(LocalPath(path=os.fspath(path)))

    def upload_items(self, items: Iterable[JsonValue]) -> Upload:
        """Send the items of a batch, for `Batch(items=...)`."""
        return self._uploader().upload_items(items)

    def download(self, digest: str, sink: IO[bytes]) -> None:
        """Replace the content of a seekable file with one from the controller's file store."""
        self._send(calls.get_file(digest, sink))

    def download_outputs(self, job: JobRef, folder: str | os.PathLike[str]) -> Path:
        """Unpack what a job left in `$WARMFLEET_OUTPUTS` into a folder."""
        from warmfleet.agent.archive import ArchiveError, unpack

        with tempfile.TemporaryFile() as archive:
            self._send(calls.outputs(job, archive))
            archive.seek(0)
            try:
                unpack(archive, folder)
            except (ArchiveError, OSError) as error:
                raise WarmfleetError(f"Cannot unpack the job's outputs into {folder}: {error}") from None
        return Path(folder)
