"""Copies what one replica wrote while it started into the log of the task that brought its fleet up."""

from collections.abc import Callable, Iterator

from warmfleet.airflow.logs.job_log import in_records, readable
from warmfleet.client import Client
from warmfleet.model.limits import MIB
from warmfleet.model.statuses import ReplicaStatus
from warmfleet.model.views import Fleet, Replica


def copy_setup_log(
    client: Client, fleet: Fleet, version: int, *, ready: bool, limit_mb: float, write: Callable[[str], object]
) -> None:
    """Write the output as a group that Airflow shows folded. Of one that is over the limit, write the end.

    :param ready: whether the version became ready. If so, the output stops where the replica was first ready, since a
        server may have been logging requests for weeks.
    """
    replica = _ready_replica(fleet, version) if ready else _failed_replica(fleet, version)
    if replica is None:
        return
    end = replica.ready_log_size if ready else client.fleet_log_page(fleet, replica.id, tail=0).size
    if not end:
        return
    start = max(0, end - int(limit_mb * MIB))
    text = "".join(_pages(client, fleet, replica, start, end))
    if not text and not start:
        return
    noun, verb = ("worker", "pool") if fleet.kind == "pool" else ("replica", "serve")
    write(f"::group::Setup of {noun} {replica.id}")
    if start:
        write(
            "[warmfleet] The output has passed [warmfleet] max_task_log_mb, so this is only its end. "
            f"For all of it, run: warmfleet {verb} logs {fleet.id} {replica.id}"
        )
    for record in in_records([readable(line) for line in text.removesuffix("\n").split("\n")] if text else []):
        write(record)
    write("::endgroup::")


def _ready_replica(fleet: Fleet, version: int) -> Replica | None:
    ready = (each for each in fleet.replicas if each.status is ReplicaStatus.READY)
    return max(ready, key=lambda each: (each.version == version, each.id), default=None)


def _failed_replica(fleet: Fleet, version: int) -> Replica | None:
    """Return the version's last replica to have failed or, if none has, one that is not ready."""
    own = (each for each in (*fleet.replicas, *fleet.past_replicas) if each.version == version)
    return max(own, key=lambda each: ("FAILED" in each.status, each.ready_at is None, each.id), default=None)


def _pages(client: Client, fleet: Fleet, replica: Replica, offset: int, end: int) -> Iterator[str]:
    while offset < end:
        page = client.fleet_log_page(fleet, replica.id, offset=offset, limit=end - offset)
        if not page.text or page.offset >= end:
            return
        if page.offset > offset:
            # The limit was counted from an offset that is gone, so this page may reach beyond the end.
            yield f"[warmfleet] {page.offset - offset} bytes were rotated away before they could be read\n"
            offset = page.offset
        else:
            yield page.text
            offset = page.next_offset
