"""Divide one replica's time among those who use it."""

from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from warmfleet.model.identity import Owner, Work
from warmfleet.model.records import Shape, Share

DAY_SECONDS = 24 * 3600


class Account(NamedTuple):
    """The DAG run, and perhaps its task, that time is charged to."""

    deployment: str
    dag_id: str
    run_id: str
    task_id: str | None


@dataclass(slots=True)
class Entry:
    busy_seconds: float = 0
    idle_seconds: float = 0


def account_of(owner: Owner | None, work: Work | None) -> Account | None:
    if owner is None:
        return None
    return Account(owner.deployment, owner.dag_id, owner.run_id, work.task_id if work else None)


def part_of(share: Share, shape: Shape) -> float:
    """Return how much of a worker a share is: its largest part of any one resource, which no other job can use."""
    if share.whole:
        return 1
    return max(
        share.cpus and share.cpus / shape.cpus,
        share.memory_gib and share.memory_gib / shape.memory_gib,
        len(share.devices) and len(share.devices) * share.fraction / shape.devices,
        share.slots and share.slots / shape.slots,
    )


class Timesheet:
    """The seconds of one replica, by UTC day and account. The account `None` stands for the replica's fleet.

    Each second is counted exactly once. A claim on a quarter of the replica gets a quarter of each second as busy time,
    and what no one claims is idle. Claims can add up to more than the whole, as when one job takes most of the CPUs and
    another most of the memory, and then they shrink in proportion.
    """

    __slots__ = ("_claims", "_entries", "_idle_account", "counted_until")

    def __init__(self, start: float) -> None:
        self.counted_until = start
        self._claims: dict[str, tuple[Account | None, float]] = {}
        self._idle_account: Account | None = None
        self._entries: defaultdict[tuple[int, Account | None], Entry] = defaultdict(Entry)

    def claim(self, name: str, account: Account | None, part: float, at: float) -> None:
        """Charge a part of the replica to an account from this time on. It replaces a claim of the same name."""
        self.count_until(at)
        self._claims[name] = (account, part)

    def release(self, name: str, at: float) -> None:
        self.count_until(at)
        self._claims.pop(name, None)

    def charge_idle_to(self, account: Account | None, at: float) -> None:
        self.count_until(at)
        self._idle_account = account

    def count_until(self, end: float) -> None:
        while self.counted_until < end:
            day = int(self.counted_until // DAY_SECONDS)
            stop = min(end, (day + 1) * DAY_SECONDS)
            seconds, self.counted_until = stop - self.counted_until, stop
            claimed = sum(part for _, part in self._claims.values())
            for account, part in self._claims.values():
                self._entries[day, account].busy_seconds += seconds * part / max(claimed, 1)
            if claimed < 1:
                self._entries[day, self._idle_account].idle_seconds += seconds * (1 - claimed)

    def skip_until(self, end: float) -> None:
        """Leave out the time that has not been counted yet, up to `end`."""
        self.counted_until = max(self.counted_until, end)

    def charges(self, dag_id: str) -> bool:
        """Whether some of the time that has not been handed over goes to this DAG by name."""
        accounts = {self._idle_account, *(each for _, each in self._entries), *(c for c, _ in self._claims.values())}
        return any(account and account.dag_id == dag_id for account in accounts)

    def hand_over(self) -> dict[tuple[int, Account | None], Entry]:
        """Return what has been counted, by days since the epoch and by account, and start afresh."""
        entries, self._entries = self._entries, defaultdict(Entry)
        return entries
