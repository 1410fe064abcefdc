"""What a task's submission means, given the last job of the same task instance."""

from typing import Literal

from warmfleet.model.identity import Owner, Work
from warmfleet.model.records import JobRecord
from warmfleet.model.statuses import JobStatus


def _claim_order(owner: Owner | None, work: Work | None) -> tuple[int, int]:
    """Return a key that orders the claims on one task instance. A try's number keeps rising through clears."""
    return owner.generation if owner else 0, work.try_number if work else 0


def is_retry(last: JobRecord, owner: Owner | None, work: Work | None) -> bool:
    """Whether this submission retries the last job's task, with no clear of the task or its run in between."""
    if last.owner is None or last.work is None or owner is None or work is None:
        return False
    return (last.owner.generation, last.work.generation) == (owner.generation, work.generation)


def judge_resubmission(
    last: JobRecord, owner: Owner, work: Work, same_spec: bool
) -> Literal["stale", "attach", "replace"]:
    """Return whether the submission is out of date, takes the last job over, or gets a new job in its place."""
    theirs, ours = _claim_order(last.owner, last.work), _claim_order(owner, work)
    if ours < theirs:
        return "stale"
    if not is_retry(last, owner, work) or not same_spec:
        return "replace"
    doomed = last.verdict is not None or last.status.ended
    if last.status is JobStatus.SUCCEEDED or not doomed or ours == theirs:
        return "attach"
    return "replace"
