"""List the items of a batch, each with its index and value."""

from argparse import Namespace
from collections.abc import Iterable
from itertools import islice

from warmfleet.cli import terminal
from warmfleet.cli.connecting import connect
from warmfleet.cli.tables import print_table
from warmfleet.client import Client
from warmfleet.client.item_text import item_reason, item_value
from warmfleet.model.errors import InvalidInputError
from warmfleet.model.views import ItemResult, Job

_SHOWN_ITEMS = 100


def list_items(arguments: Namespace, limit: int | None) -> None:
    """Run `jobs queue --batch`."""
    if arguments.pool or arguments.name:
        raise InvalidInputError("--batch lists the items of one batch, so it takes no --pool or --name.")
    statuses = arguments.status
    only_failed = bool(statuses) and all(status.startswith("FAILED") for status in statuses)
    with connect() as client:
        matching = (
            item
            for item in client.results(arguments.batch, failed=only_failed)
            if (not statuses or item.status in statuses)
            and not (arguments.skip_finished and item.status and item.status.ended)
        )
        items = list(islice(matching, limit))
        more = next(matching, None) is not None
    if arguments.json:
        terminal.print_json(items)
    elif items:
        _print(items)
    else:
        terminal.say(f"No item of batch {arguments.batch} matches.")
    if more:
        terminal.note(f"These are the first {limit}; --all shows every item.")


def show_items(client: Client, job: Job) -> None:
    """Print the failed items of a batch, or the items that one of its jobs ran."""
    if job.batch and job.batch.failed:
        terminal.say("\nFailed items:")
        _print(client.result_page(job, limit=_SHOWN_ITEMS, failed=True).items)
        if job.batch.failed > _SHOWN_ITEMS:
            terminal.note(f"For all of them: warmfleet jobs queue --batch {job.id} --status FAILED --all")
    elif job.parent_id is not None and (batch := client.job(job.parent_id).batch):
        indexes = batch.items_in(job)
        terminal.say(f"\nIts items in batch {job.parent_id}:")
        items = client.result_page(job.parent_id, indexes.start, min(len(indexes), _SHOWN_ITEMS)).items
        print_table([{"INDEX": item.index, "ITEM": item_value(item)} for item in items])


def _print(items: Iterable[ItemResult]) -> None:
    print_table(
        [
            {
                "INDEX": item.index,
                "JOB": item.job_id,
                "STATUS": item.status or "not started",
                "ITEM": item_value(item),
                "REASON": item_reason(item),
            }
            for item in items
        ]
    )
