"""The command that shows worker time and its estimated cost."""

from argparse import Namespace
from collections.abc import Sequence

from warmfleet.cli import terminal
from warmfleet.cli.connecting import connect
from warmfleet.cli.tables import print_table
from warmfleet.model.worker_time import Grouping, WorkerTime, group_fields

_DEFAULT_DAYS = 30
_HEADINGS = {"deployment": "AIRFLOW", "dag_id": "DAG", "run_id": "RUN", "task_id": "TASK"}
_HOW_TO_PRICE = "Set resources.hourly_cost in the spec, or hourly_rates in the controller's settings."


def show(arguments: Namespace) -> None:
    """Run `usage`."""
    by: Sequence[Grouping] = arguments.by or (("task", "fleet") if arguments.run else ("day", "dag"))
    bounded = arguments.since or arguments.until or arguments.run
    with connect() as client:
        report = client.usage(
            by,
            days=arguments.days or (None if bounded else _DEFAULT_DAYS),
            since=arguments.since,
            until=arguments.until,
            fleet=arguments.fleet,
            dag_id=arguments.dag,
            run_id=arguments.run,
            task_id=arguments.task,
        )
    if arguments.json:
        terminal.print_json(report)
        return
    if not report.rows:
        terminal.note("No worker time matches.")
        return
    one_airflow = len({row.deployment for row in report.rows} - {None}) < 2
    fields = {name: _HEADINGS.get(name, name.upper()) for name in group_fields(by)}
    if one_airflow:
        fields.pop("deployment", None)
    total, priced = report.total, report.total.priced_cost is not None
    rows = [
        {heading: getattr(row, name) for name, heading in fields.items()} | _amounts(row, priced) for row in report.rows
    ]
    labels = dict.fromkeys(fields.values(), "") | {next(iter(fields.values())): "total"}
    print_table([*rows, labels | _amounts(total, priced)])
    if not priced:
        terminal.note(f"No price is known. {_HOW_TO_PRICE}")
    elif total.unpriced_seconds:
        terminal.note(f"The estimate leaves out {_hours(total.unpriced_seconds)} hours with no price. {_HOW_TO_PRICE}")


def _amounts(time: WorkerTime, priced: bool) -> dict[str, object]:
    hours: dict[str, object] = {"BUSY HOURS": _hours(time.busy_seconds), "IDLE HOURS": _hours(time.idle_seconds)}
    return hours | {"ESTIMATED COST": _money(time)} if priced else hours


def _hours(seconds: float) -> str:
    return f"{seconds / 3600:.3f}"


def _money(time: WorkerTime) -> str | None:
    if (cost := time.priced_cost) is None:
        return None
    amount = f"${cost:.4f}" if 0 < cost < 0.01 else f"${cost:.2f}"
    return f"{amount}+" if time.unpriced_seconds else amount
