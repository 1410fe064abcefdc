"""Whether to try again, and how long to wait first."""

from dataclasses import dataclass
from typing import Literal

from warmfleet.model.records import Outcome
from warmfleet.spec.models import JobRecovery

# A version fails when this many rounds of launches have, one after another.
LAUNCH_ROUNDS = 3
_MAX_DELAY_FACTOR = 60


def back_off(base_seconds: float, failures: int) -> float:
    """The base after one failure, doubling with each further one up to sixty times the base."""
    return 0 if failures < 1 else base_seconds * min(1 << min(failures - 1, 16), _MAX_DELAY_FACTOR)


@dataclass(frozen=True)
class RetryRules:
    recovery: JobRecovery
    max_recoveries: int
    retry_timeouts: bool = False  # as for a batch's items


def next_try(
    outcome: Outcome, exit_code: int | None, rules: RetryRules, recoveries: int, restarts: int
) -> Literal["recover", "restart"] | None:
    """A recovery follows what was not the job's fault, a restart what was. Each has its own allowance."""
    recovery = rules.recovery
    if outcome in ("lost", "stopped"):
        return "recover" if recovery.strategy != "none" and recoveries < rules.max_recoveries else None
    if outcome == "timed_out" and not rules.retry_timeouts:
        return None
    if outcome == "failed" and exit_code in recovery.recover_on_exit_codes and recoveries < rules.max_recoveries:
        return "recover"
    return "restart" if restarts < recovery.max_restarts_on_errors else None
