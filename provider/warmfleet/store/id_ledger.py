"""Keep the numbers of jobs, replicas and versions from being used again after a restore from backup.

A restored database has forgotten the numbers that were given out after its backup. So the highest numbers are also
written to a file beside it, before each commit that could show them to anyone, and a start goes on from there.

That file may itself have come from a backup. Its stamp tells: it holds the file's change time, which no copy keeps.
Without a ledger to trust, the numbers jump to values that follow from the clock, and that they cannot have reached.
"""

import contextlib
import logging
import threading
import time
from collections.abc import Iterable

from pydantic import BaseModel

from warmfleet.home import Home, write_private
from warmfleet.model.records import FleetRecord
from warmfleet.store.logs import highest_logged_job

logger = logging.getLogger(__name__)

# Job ids are entered ahead of their use, so that a job does not pay for a second write. A crash skips the rest.
_JOBS_AHEAD = 1000
# No controller has averaged this many jobs a second since 2025, nor a fleet one replica a second since it was made.
_EPOCH, _JOBS_PER_SECOND = 1_735_689_600, 10_000
_FIRST_REPLICAS = 10_000


class _Highest(BaseModel):
    controller: str = ""
    boot: int = 0
    job: int = 0
    replicas: dict[str, int] = {}  # by the fleet's id
    versions: dict[str, int] = {}


class IdLedger:
    """The highest numbers that may have been given out. Every call blocks."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._highest = _Highest()
        self._lock = threading.Lock()

    def resume(self, controller: str, boot: int, last_job: int, fleets: list[FleetRecord]) -> tuple[int, int]:
        """Raise the fleets' numbers above any that the database may have forgotten. Return the boot and the last job.

        :param boot: the number of this start, by the database's own count.
        """
        known, original = self._load()
        now = time.time()
        # A higher boot means that a standby has used the database meanwhile.
        current = original and known.controller == controller and known.boot >= boot - 1
        # Release 0.1.0 kept no ledger, but did leave its address.
        upgraded = self._home.address.exists() and not (self._home.ids.exists() or self._home.ids_stamp.exists())
        last_job = max(last_job, known.job, highest_logged_job(self._home.logs))
        if not (current or upgraded or boot == 1):
            last_job = max(last_job, int((now - _EPOCH) * _JOBS_PER_SECOND))
            logger.warning(
                "The state was restored or moved. So that no id is used twice, job ids skip to %d.", last_job
            )
        for fleet in fleets:
            if current and fleet.id in known.versions:
                fleet.last_replica = max(fleet.last_replica, known.replicas.get(fleet.id, 0))
                fleet.last_version = max(fleet.last_version, known.versions[fleet.id])
            elif not upgraded:
                skipped = _FIRST_REPLICAS + max(0, int(now - fleet.created_at))
                fleet.last_replica += skipped
                fleet.last_version += skipped
        self._highest = _Highest(
            controller=controller,
            boot=max(boot, known.boot + 1) if known.controller == controller else boot,
            job=last_job,
            replicas={fleet.id: fleet.last_replica for fleet in fleets},
            versions={fleet.id: fleet.last_version for fleet in fleets},
        )
        self._save()
        return self._highest.boot, last_job

    def enter(
        self,
        last_job: int,
        replicas: Iterable[tuple[str, int]],
        versions: Iterable[tuple[str, int]],
        removed_fleets: Iterable[str],
    ) -> None:
        """Record the numbers of a commit that is about to be made. Most commits have no new one, and cost nothing."""
        with self._lock:
            highest, changed = self._highest, False
            if last_job > highest.job:
                highest.job, changed = last_job + _JOBS_AHEAD, True
            for by_fleet, numbers in ((highest.replicas, replicas), (highest.versions, versions)):
                for fleet_id, number in numbers:
                    if number > by_fleet.get(fleet_id, 0):
                        by_fleet[fleet_id], changed = number, True
            if changed:
                self._save()
            # After the save, so that the file lists these fleets for as long as the database may.
            for fleet_id in removed_fleets:
                highest.replicas.pop(fleet_id, None)
                highest.versions.pop(fleet_id, None)

    def close(self, last_job: int) -> None:
        """Give back the job ids that were entered ahead, so that an orderly restart leaves no gap."""
        with self._lock:
            self._highest.job = last_job
            self._save()

    def _load(self) -> tuple[_Highest, bool]:
        """Return what the file holds, and whether it is the very file that a controller last wrote."""
        known = _Highest()
        with contextlib.suppress(OSError, ValueError):
            known = _Highest.model_validate_json(self._home.ids.read_bytes())
            return known, self._home.ids_stamp.read_text() == self._stamp()
        return known, False

    def _save(self) -> None:
        try:
            write_private(self._home.ids, self._highest.model_dump_json())
            self._home.ids_stamp.write_text(self._stamp())
        except OSError as error:
            # The work goes on. Without its stamp, the next start will not trust the file.
            logger.warning("Cannot write %s: %s.", self._home.ids, error.strerror)
            with contextlib.suppress(OSError):
                self._home.ids_stamp.unlink()

    def _stamp(self) -> str:
        return str(self._home.ids.stat().st_ctime_ns)
