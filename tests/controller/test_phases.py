import pytest

from warmfleet.controller.state.entities import Replica
from warmfleet.model.statuses import ReplicaPhase, ReplicaStatus

LAUNCHED = {"launch_began_at": 1, "launched": True}


def restored(**stored):
    names = {"fleet_id": "f", "name": "r", "template": "t", "backend": "local", "infra": "local", "resources": "any"}
    return Replica(id=1, version=1, choices=(0,), created_at=0, fleet=None, due=0, **names, **stored)


@pytest.mark.parametrize(
    ("stored", "phase"),
    [
        ({}, ReplicaPhase.QUEUED),
        ({"launch_began_at": 1}, ReplicaPhase.LAUNCHING),
        (LAUNCHED, ReplicaPhase.RUNNING),
        (LAUNCHED | {"ending": ReplicaStatus.SHUTTING_DOWN}, ReplicaPhase.DRAINING),
        (LAUNCHED | {"ending": ReplicaStatus.SHUTTING_DOWN, "lost": True}, ReplicaPhase.LOST),
        (LAUNCHED | {"ending": ReplicaStatus.FAILED, "lost": True, "ended_at": 2}, ReplicaPhase.GONE),
    ],
)
def test_a_stored_replica_resumes_in_its_phase(stored, phase):
    assert restored(**stored).phase is phase


def test_a_replica_cannot_be_gone_without_a_stop():
    with pytest.raises(RuntimeError, match="cannot go from RUNNING to GONE"):
        restored(**LAUNCHED).enter(ReplicaPhase.GONE)
