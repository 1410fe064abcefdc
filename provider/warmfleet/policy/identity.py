"""What a task's submission means, given the last job of the same task instance."""

from typing import Literal

from warmfleet.model.identity import Owner, Work
from warmfleet.model.records import JobRecord
from warmfleet.model.statuses import JobStatus


def standing(owner: Owner | None, work: Work | None) -> tuple[int, int, int]:
    """Orders the claims on one task instance: the run's generation, the task's, then the try."""
    return owner.generation if owner else 0, work.generation if work else 0, work.try_number if work else 0


def judge_resubmission(
    last: JobRecord, owner: Owner, work: Work, same_spec: bool
) -> Literal["stale", "attach", "replace"]:
    theirs, ours = standing(last.owner, last.work), standing(owner, work)
    if ours < theirs:
        return "stale"
    if ours[:2] != theirs[:2] or not same_spec:
        return "replace"
    doomed = last.verdict is not None or last.status.ended
    if last.status is JobStatus.SUCCEEDED or not doomed or ours == theirs:
        return "attach"
    return "replace"
