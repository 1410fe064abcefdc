"""What a task's submission means, given the last job of the same task instance."""

from typing import Literal

from warmfleet.model.identity import Owner, Work
from warmfleet.model.records import JobRecord
from warmfleet.model.statuses import JobStatus


def standing(owner: Owner | None, work: Work | None) -> tuple[int, int]:
    """Orders the claims on one task instance. A try's number rises through clears too."""
    return owner.generation if owner else 0, work.try_number if work else 0


def is_retry(last: JobRecord, owner: Owner | None, work: Work | None) -> bool:
    """Whether nothing was cleared in between."""
    if last.owner is None or last.work is None or owner is None or work is None:
        return False
    return (last.owner.generation, last.work.generation) == (owner.generation, work.generation)


def judge_resubmission(
    last: JobRecord, owner: Owner, work: Work, same_spec: bool
) -> Literal["stale", "attach", "replace"]:
    theirs, ours = standing(last.owner, last.work), standing(owner, work)
    if ours < theirs:
        return "stale"
    if not is_retry(last, owner, work) or not same_spec:
        return "replace"
    doomed = last.verdict is not None or last.status.ended
    if last.status is JobStatus.SUCCEEDED or not doomed or ours == theirs:
        return "attach"
    return "replace"
