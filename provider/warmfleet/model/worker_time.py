"""Worker time and its estimated cost: rates, questions and answers. What one job used is in `usage`."""

import datetime
from collections.abc import Iterable
from typing import Annotated, Literal

from pydantic import Field, computed_field

from warmfleet.model.base import Frozen, Label, Name, Report
from warmfleet.model.spec import Price

Grouping = Literal["day", "fleet", "dag", "run", "task"]

# The fields of `UsageRow` that each grouping fills in. A run or a task means nothing without its DAG.
GROUP_FIELDS: dict[Grouping, tuple[str, ...]] = {
    "day": ("day",),
    "fleet": ("fleet",),
    "dag": ("deployment", "dag_id"),
    "run": ("deployment", "dag_id", "run_id"),
    "task": ("deployment", "dag_id", "task_id"),
}
MAX_USAGE_ROWS = 100_000


class Rate(Frozen):
    """What an hour costs on one backend. A replica's price is the sum of these parts."""

    replica: Price = 0
    cpu: Price = 0
    memory_gib: Price = 0
    accelerators: dict[str, Price] = Field(default_factory=dict)  # for one of each type


class UsageQuery(Frozen):
    """Which worker time to add up, and how to divide it into rows. Days are those of UTC."""

    by: Annotated[tuple[Grouping, ...], Field(max_length=len(GROUP_FIELDS))] = ("day", "dag")
    days: Annotated[int, Field(ge=1, le=100_000)] | None = None  # only the last so many, today included
    since: datetime.date | None = None
    until: datetime.date | None = None  # the last day that counts
    fleet: Name | None = None
    deployment: Label | None = None
    dag_id: Label | None = None
    run_id: Label | None = None
    task_id: Label | None = None
    dag_ids: Annotated[list[Label], Field(max_length=20_000)] | None = None  # None: any DAG
    unowned: bool = True  # whether the time of no DAG run counts


class WorkerTime(Report):
    """An amount of replicas' time, and its estimated cost in US dollars."""

    busy_seconds: float = 0
    idle_seconds: float = 0
    unpriced_seconds: float = 0  # the part of those two for which no price was known
    priced_cost: float | None = None  # of the rest, or None if there is no rest

    @computed_field  # type: ignore[prop-decorator]
    @property
    def cost(self) -> float | None:
        """The cost of all of this time, or None if some of it has no price."""
        return None if self.unpriced_seconds else self.priced_cost


class UsageRow(WorkerTime):
    """One group's time. A field is None if the rows are not divided by it, or if this time has no DAG or no task."""

    day: datetime.date | None = None
    fleet: str | None = None
    deployment: str | None = None
    dag_id: str | None = None
    run_id: str | None = None
    task_id: str | None = None


class UsageReport(Report):
    """The answer to a `UsageQuery`. Its rows are in the order of their days, and then the costliest first."""

    controller_id: str
    rows: tuple[UsageRow, ...]
    total: WorkerTime


def group_fields(by: Iterable[Grouping]) -> list[str]:
    """Return the fields that tell the rows of these groupings apart."""
    return list(dict.fromkeys(name for grouping in by for name in GROUP_FIELDS[grouping]))


def add_up(times: Iterable[WorkerTime]) -> dict[str, float | None]:
    """Return the fields of the sum."""
    parts = list(times)
    costs = [each.priced_cost for each in parts if each.priced_cost is not None]
    seconds = ("busy_seconds", "idle_seconds", "unpriced_seconds")
    sums: dict[str, float | None] = {name: sum(getattr(each, name) for each in parts) for name in seconds}
    return sums | {"priced_cost": sum(costs) if costs else None}


def report_order(row: UsageRow) -> tuple[datetime.date, float, float]:
    return row.day or datetime.date.min, -(row.priced_cost or 0), -(row.busy_seconds + row.idle_seconds)
