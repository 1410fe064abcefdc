"""What a planner can ask for. Versions and replicas are named by their numbers within the fleet.

The controller applies a planner's actions in order, in `controller/fleets/executor.py`.
"""

from dataclasses import dataclass
from typing import Literal

from warmfleet.model.statuses import FleetStatus, JobStatus, VersionStatus
from warmfleet.policy.autoscaling import Trend
from warmfleet.policy.rollout import Mix

# One replica


@dataclass(frozen=True)
class Retire:
    """Give a replica no new work, and stop it once its present work is done."""

    replica: int
    reason: str


@dataclass(frozen=True)
class Expose:
    """Put a ready replica behind the main endpoint."""

    replica: int


@dataclass(frozen=True)
class Relabel:
    """Count a replica as part of another version that has the same template."""

    replica: int
    version: int


# One version


@dataclass(frozen=True)
class SetVersionStatus:
    version: int
    status: VersionStatus
    reason: str | None


@dataclass(frozen=True)
class OpenVersion:
    """Let a version's replicas take the fleet's traffic."""

    version: int


@dataclass(frozen=True)
class CountFailure:
    """Count one more failed round of launches, with this replica's reason and log as the evidence."""

    version: int
    replica: int
    job_status: JobStatus


@dataclass(frozen=True)
class ClearFailures:
    version: int


@dataclass(frozen=True)
class MarkProven:
    version: int


@dataclass(frozen=True)
class MarkUnlaunchable:
    """Note that no alternative of a version fits. With `retry_market`, they are all tried again in that market."""

    version: int
    retry_market: Literal["spot", "on_demand"] | None = None


@dataclass(frozen=True)
class NoteProgress:
    """Start a rollout's progress deadline again, as more replicas are ready than ever before."""

    version: int
    ready: int


@dataclass(frozen=True)
class KeepLogTail:
    """Keep the end of a replica's log with a version, to show why that failed."""

    version: int
    replica: int


# The fleet


@dataclass(frozen=True)
class AddReplicas:
    version: int
    mix: Mix
    alternatives: frozenset[int] | None = None  # None: any of the spec's


@dataclass(frozen=True)
class Cordon:
    """Give these workers, and only these, no new job. Unlike retiring, this can be undone."""

    replicas: frozenset[int]


@dataclass(frozen=True)
class SetLive:
    """Make this the version that a failed update falls back to, and forget its failures."""

    version: int | None


@dataclass(frozen=True)
class ReturnTo:
    """Make an earlier version the wanted one again, under its own number."""

    version: int


@dataclass(frozen=True)
class ApplyAgain:
    """Apply an earlier version's spec as a new version."""

    version: int
    warning: str | None = None  # for the fleet's events


@dataclass(frozen=True)
class NoteActivity:
    """Start the fleet's idle timeout again."""


@dataclass(frozen=True)
class SetTarget:
    target: int
    asleep: bool
    trend: Trend | None = None  # None leaves it as it is


@dataclass(frozen=True)
class SetStatus:
    status: FleetStatus
    reason: str | None


@dataclass(frozen=True)
class SetReady:
    """Say whether the wanted version is ready."""

    ready: bool


@dataclass(frozen=True)
class RefuseJobs:
    """End a pool's jobs, because it cannot start workers."""

    only_waiting: bool = False


@dataclass(frozen=True)
class BeginRemoval:
    reason: str


@dataclass(frozen=True)
class ExplainWait:
    """Say what holds the next launch back."""

    reason: str


@dataclass(frozen=True)
class WakeAt:
    """Plan again at this time, when the answer changes although nothing has happened."""

    time: float


ReplicaAction = Retire | Expose | Relabel
VersionAction = (
    SetVersionStatus
    | OpenVersion
    | CountFailure
    | ClearFailures
    | MarkProven
    | MarkUnlaunchable
    | NoteProgress
    | KeepLogTail
)
FleetAction = (
    AddReplicas
    | Cordon
    | SetLive
    | ReturnTo
    | ApplyAgain
    | NoteActivity
    | SetTarget
    | SetStatus
    | SetReady
    | RefuseJobs
    | BeginRemoval
    | ExplainWait
    | WakeAt
)
Action = ReplicaAction | VersionAction | FleetAction
