"""The statuses, and the one table of legal changes between them."""

from collections.abc import Mapping
from enum import Enum
from typing import TypeVar


class Word(str, Enum):
    """A string enum that prints as its value on every supported Python."""

    def __str__(self) -> str:
        return str(self.value)


class FleetStatus(Word):
    CONTROLLER_INIT = "CONTROLLER_INIT"
    REPLICA_INIT = "REPLICA_INIT"
    READY = "READY"
    NO_REPLICA = "NO_REPLICA"
    SHUTTING_DOWN = "SHUTTING_DOWN"
    FAILED = "FAILED"
    FAILED_CLEANUP = "FAILED_CLEANUP"
    CONTROLLER_FAILED = "CONTROLLER_FAILED"
    REMOVED = "REMOVED"  # seen only by a caller who asks for removed fleets


class VersionStatus(Word):
    ROLLING_OUT = "ROLLING_OUT"
    CANDIDATE = "CANDIDATE"  # ready behind the preview endpoint, waiting to be promoted
    LIVE = "LIVE"
    RETIRED = "RETIRED"  # was live, and a later version took over
    SUPERSEDED = "SUPERSEDED"  # a later update arrived before it went live
    DISCARDED = "DISCARDED"  # rolled back on request, or with its run
    FAILED = "FAILED"

    @property
    def pending(self) -> bool:
        return self in (VersionStatus.ROLLING_OUT, VersionStatus.CANDIDATE)


class ReplicaStatus(Word):
    PENDING = "PENDING"
    PROVISIONING = "PROVISIONING"
    STARTING = "STARTING"
    READY = "READY"
    NOT_READY = "NOT_READY"
    SHUTTING_DOWN = "SHUTTING_DOWN"
    PREEMPTED = "PREEMPTED"
    FAILED = "FAILED"
    FAILED_PROVISION = "FAILED_PROVISION"
    FAILED_INITIAL_DELAY = "FAILED_INITIAL_DELAY"
    FAILED_PROBING = "FAILED_PROBING"
    FAILED_CLEANUP = "FAILED_CLEANUP"

    @property
    def alive(self) -> bool:
        """Whether the replica counts towards its fleet's size."""
        return self in _ALIVE_REPLICA


class ReplicaPhase(Word):
    """Where a replica stands between the decision to launch it and the proof that it is gone.

    The controller acts on the phase. The status is what users see: how healthy the replica is, or why it ended.
    """

    QUEUED = "QUEUED"  # it waits for its turn to be launched
    LAUNCHING = "LAUNCHING"  # the backend's `launch` is called until it succeeds
    RUNNING = "RUNNING"  # it exists, and its status follows its agent's reports
    DRAINING = "DRAINING"  # it is no longer wanted, and finishes its jobs or requests
    LOST = "LOST"  # it is broken or missing, so nothing on it is waited for
    STOPPING = "STOPPING"  # the backend's `stop` is called until it succeeds
    PURGING = "PURGING"  # `stop` gets one short try, after which the replica is assumed to be gone
    GONE = "GONE"

    @property
    def active(self) -> bool:
        """Whether the replica is still wanted, and so counts towards its fleet's size."""
        return self in _ACTIVE_PHASES

    @property
    def dismissed(self) -> bool:
        """Whether the replica's stop has been ordered, so that its agent is told to exit."""
        return self in _DISMISSED_PHASES


class JobStatus(Word):
    PENDING = "PENDING"
    STARTING = "STARTING"
    RUNNING = "RUNNING"
    RECOVERING = "RECOVERING"
    CANCELLING = "CANCELLING"
    SUCCEEDED = "SUCCEEDED"
    CANCELLED = "CANCELLED"
    FAILED = "FAILED"
    FAILED_SETUP = "FAILED_SETUP"
    FAILED_PRECHECKS = "FAILED_PRECHECKS"
    FAILED_NO_RESOURCE = "FAILED_NO_RESOURCE"

    @property
    def ended(self) -> bool:
        return self not in JOB_CHANGES


_F, _V, _R, _P, _J = FleetStatus, VersionStatus, ReplicaStatus, ReplicaPhase, JobStatus

_ACTIVE_PHASES = frozenset({_P.QUEUED, _P.LAUNCHING, _P.RUNNING})
_DISMISSED_PHASES = frozenset({_P.STOPPING, _P.PURGING, _P.GONE})
_ALIVE_REPLICA = frozenset({_R.PENDING, _R.PROVISIONING, _R.STARTING, _R.READY, _R.NOT_READY})
_ENDING_REPLICA = frozenset(_R) - _ALIVE_REPLICA - {_R.FAILED_CLEANUP}
_REMOVING_FLEET = frozenset({_F.SHUTTING_DOWN, _F.FAILED_CLEANUP, _F.CONTROLLER_FAILED})
_REGISTERED_FLEET = frozenset(_F) - {_F.CONTROLLER_INIT}
_NEVER_LIVE = frozenset({_V.SUPERSEDED, _V.DISCARDED, _V.FAILED})
_UNSUCCESSFUL_JOB = frozenset({_J.CANCELLED, _J.FAILED, _J.FAILED_SETUP, _J.FAILED_PRECHECKS, _J.FAILED_NO_RESOURCE})

# A status that is no key of its table is final.
FLEET_CHANGES = {
    _F.CONTROLLER_INIT: _REGISTERED_FLEET,
    _F.REPLICA_INIT: _REGISTERED_FLEET,
    _F.READY: _REGISTERED_FLEET,
    _F.NO_REPLICA: _REGISTERED_FLEET,
    _F.FAILED: _REGISTERED_FLEET,
    _F.CONTROLLER_FAILED: frozenset(_F),
    _F.SHUTTING_DOWN: _REMOVING_FLEET,
    _F.FAILED_CLEANUP: _REMOVING_FLEET,
}
VERSION_CHANGES = {
    _V.ROLLING_OUT: _NEVER_LIVE | {_V.CANDIDATE, _V.LIVE},
    _V.CANDIDATE: _NEVER_LIVE | {_V.ROLLING_OUT, _V.LIVE},
    _V.LIVE: frozenset({_V.RETIRED, _V.FAILED}),  # it can fail only if it went live with no replica to try it
}
REPLICA_CHANGES = {
    _R.PENDING: _ENDING_REPLICA | {_R.PROVISIONING},
    _R.PROVISIONING: _ENDING_REPLICA | {_R.STARTING},
    _R.STARTING: _ENDING_REPLICA | {_R.READY, _R.NOT_READY},
    _R.READY: _ENDING_REPLICA | {_R.NOT_READY},
    _R.NOT_READY: _ENDING_REPLICA | {_R.READY},
    **{ending: frozenset({_R.FAILED_CLEANUP}) for ending in _ENDING_REPLICA},
    _R.FAILED_CLEANUP: _ENDING_REPLICA,
}
REPLICA_PHASE_CHANGES = {
    _P.QUEUED: frozenset({_P.LAUNCHING, _P.DRAINING, _P.LOST}),
    _P.LAUNCHING: frozenset({_P.RUNNING, _P.DRAINING, _P.LOST}),
    _P.RUNNING: frozenset({_P.DRAINING, _P.LOST}),
    _P.DRAINING: frozenset({_P.LOST, _P.STOPPING, _P.PURGING}),
    _P.LOST: frozenset({_P.STOPPING, _P.PURGING}),
    _P.STOPPING: frozenset({_P.PURGING, _P.GONE}),
    _P.PURGING: frozenset({_P.GONE}),
}
JOB_CHANGES = {
    _J.PENDING: _UNSUCCESSFUL_JOB | {_J.STARTING, _J.RUNNING, _J.CANCELLING},
    _J.STARTING: _UNSUCCESSFUL_JOB | {_J.RUNNING, _J.RECOVERING, _J.CANCELLING, _J.SUCCEEDED},
    _J.RUNNING: _UNSUCCESSFUL_JOB | {_J.RECOVERING, _J.CANCELLING, _J.SUCCEEDED},
    _J.RECOVERING: _UNSUCCESSFUL_JOB | {_J.STARTING, _J.CANCELLING, _J.SUCCEEDED},
    _J.CANCELLING: _UNSUCCESSFUL_JOB | {_J.SUCCEEDED},
}

Status = TypeVar("Status", bound=Word)


def legal_change(table: Mapping[Status, frozenset[Status]], old: Status, new: Status) -> Status:
    """Return `new`. A change that the table does not list is a bug of ours."""
    if new is not old and new not in table.get(old, ()):
        raise RuntimeError(f"{type(old).__name__} cannot go from {old} to {new}")
    return new
