"""The progress lines of a task that waits for a batch."""

import time
from collections import deque
from collections.abc import Callable

from warmfleet.airflow.logs.progress import ProgressLog
from warmfleet.model.statuses import JobStatus
from warmfleet.model.views import Fleet, Job

_FIRST_GAP_SECONDS = 5.0
_LONGEST_GAP_SECONDS = 60.0
# The rate is that of the last few lines, so that it soon recovers from a slow start and follows a growing pool.
_RATE_LINES = 6


class BatchProgressLog(ProgressLog):
    """Writes a batch's counts, rate and time left. The lines come often at first, and later once a minute."""

    def __init__(self, write: Callable[[str], object], clock: Callable[[], float] = time.time) -> None:
        super().__init__(write)
        self._clock = clock
        self._samples: deque[tuple[float, int]] = deque(maxlen=_RATE_LINES)
        self._due = 0.0
        self._named_failures = 0

    def __call__(self, subject: Job | Fleet) -> None:
        if not (isinstance(subject, Job) and subject.batch and subject.status is JobStatus.RUNNING):
            super().__call__(subject)
            return
        batch, now = subject.batch, self._clock()
        for job_id in batch.first_failed_jobs[self._named_failures :]:
            self.write(f"An item has failed. For its output, run: warmfleet jobs logs {job_id}")
        self._named_failures = len(batch.first_failed_jobs)
        done, started = batch.succeeded + batch.failed, subject.started_at or now
        if not self._samples:
            self._samples.append((started, batch.resumed + batch.cached))
        elif now < self._due or done == self._samples[-1][1]:
            return
        line = f"{_counts(subject)}, {batch.running:,} running"
        since, done_then = self._samples[0]
        if done > done_then and now > since:
            rate = (done - done_then) / (now - since)
            line += f"; {_rate(rate)}, about {_duration((batch.total - done) / rate)} left"
        self.write(f"{line}.")
        self._samples.append((now, done))
        self._due = now + min(max(_FIRST_GAP_SECONDS, (now - started) / 10), _LONGEST_GAP_SECONDS)


def summary_line(job: Job) -> str:
    """Return the closing line of a batch: its counts, and the rate of the items that ran in this try."""
    assert job.batch is not None
    ran = job.batch.succeeded + job.batch.failed - job.batch.resumed - job.batch.cached
    if ran <= 0 or not job.started_at or not job.ended_at or job.ended_at <= job.started_at:
        return f"{_counts(job)}."
    seconds = job.ended_at - job.started_at
    return f"{_counts(job)}; {_rate(ran / seconds)} for {_duration(seconds)}."


def _counts(job: Job) -> str:
    batch = job.batch
    assert batch is not None
    kinds = ((batch.cached, "reused from the cache"), (batch.resumed, "in an earlier try"))
    notes = ", ".join(f"{count:,} {how}" for count, how in kinds if count)
    earlier = f" ({notes})" if notes else ""
    return f"Batch {job.id}: {batch.succeeded:,} of {batch.total:,} items succeeded{earlier}, {batch.failed:,} failed"


def _rate(per_second: float) -> str:
    scale, unit = (
        (1, "a second") if per_second >= 1 else (60, "a minute") if per_second >= 1 / 60 else (3600, "an hour")
    )
    rate = per_second * scale
    return f"{rate:,.{0 if rate >= 10 else 1}f} items {unit}"


def _duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.2g} s" if 0.01 <= seconds < 10 else f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"
