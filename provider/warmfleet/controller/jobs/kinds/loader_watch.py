"""Tells a batch whose warm loader keeps failing from one whose items fail. `max_failures` covers only the latter."""

from collections import Counter
from dataclasses import dataclass, field

from warmfleet.controller.state.entities import Job
from warmfleet.model.records import BatchRecord, Verdict
from warmfleet.model.statuses import JobStatus

MOST_FAILED_LOADS = 3


@dataclass(eq=False)
class LoaderWatch:
    """Counts for each worker how often in a row the loaders have failed there.

    The count is by worker, since many workers that each fail once may all succeed next time, whereas one broken worker
    fails items faster than all the others finish them.
    """

    _failures: Counter[int] = field(default_factory=Counter, init=False)

    def note_attempt(self, item: Job) -> Verdict | None:
        """Take in how an item's latest attempt has ended, and return the batch's verdict if it must stop."""
        attempt = item.history[-1]
        worker = attempt.nodes[0].replica_id
        if not attempt.failed_loading:
            self._failures.pop(worker, None)
            return None
        self._failures[worker] += 1
        if self._failures[worker] < MOST_FAILED_LOADS:
            return None
        reason = (
            f"Its warm values failed to load {MOST_FAILED_LOADS} times in a row on worker {worker}. "
            f"The last time was in job {item.id}: {attempt.reason}"
        )
        return Verdict(JobStatus.FAILED, reason)


def never_loaded(record: BatchRecord) -> str | None:
    """Return why a batch that has no item left fails, if it was too short for a loader's failures to add up."""
    if record.succeeded or record.load_failure is None:
        return None
    return f"None of its items succeeded, and its warm values failed to load. {record.load_failure}"
