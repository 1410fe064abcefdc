"""Whether to try again, and how long to wait first."""

from dataclasses import dataclass
from typing import Literal

from warmfleet.backoff import Backoff
from warmfleet.model.records import Outcome
from warmfleet.model.spec import JobRecovery

_MAX_DELAY_FACTOR = 60


def back_off(base_seconds: float, failures: int) -> float:
    """Return the pause after this many failures in a row. The controller's pauses grow to sixty times their base."""
    return Backoff(base_seconds, base_seconds * _MAX_DELAY_FACTOR).pause(failures)


@dataclass(frozen=True)
class RetryRules:
    recovery: JobRecovery
    max_recoveries: int
    retry_timeouts: bool = False  # as for a batch's items

    @property
    def recovers(self) -> bool:
        """Whether a job may start again after its worker is lost."""
        return self.recovery.strategy != "none" and self.max_recoveries > 0


def next_try(
    outcome: Outcome, exit_code: int | None, rules: RetryRules, recoveries: int, restarts: int
) -> Literal["recover", "restart"] | None:
    """Return which allowance pays for another attempt, or None if the job fails.

    A recovery follows what was not the job's fault, and a restart follows what was.
    """
    recovery = rules.recovery
    if outcome in ("lost", "stopped"):
        return "recover" if recovery.strategy != "none" and recoveries < rules.max_recoveries else None
    if outcome == "bad_requirements" or (outcome == "timed_out" and not rules.retry_timeouts):
        return None
    if outcome == "failed" and exit_code in recovery.recover_on_exit_codes and recoveries < rules.max_recoveries:
        return "recover"
    return "restart" if restarts < recovery.max_restarts_on_errors else None
