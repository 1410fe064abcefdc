"""Says which items the jobs of a batch run, for the page's list of them."""

import contextlib
from collections.abc import Sequence
from typing import Any

from warmfleet.client import Client
from warmfleet.client.item_text import item_value
from warmfleet.model.errors import WarmfleetError
from warmfleet.model.views import Job

_ITEMS_AT_ONCE = 200


def describe_items(client: Client, batch_id: int, jobs: Sequence[Job]) -> dict[int, dict[str, Any]]:
    """Return for each job's id the index and the value of its first item, and how many items it has."""
    if not jobs or (batch := client.job(batch_id).batch) is None:
        return {}
    indexes = {job.id: batch.items_in(job) for job in jobs}
    wanted, values = sorted({each.start for each in indexes.values()}), dict[int, str]()
    with contextlib.suppress(WarmfleetError):  # the jobs are worth listing even if the file of their items is lost
        for start in wanted:
            if start not in values:
                # Neighbours share a request. Chunks do not, since every result in between would come along.
                limit = 1 if batch.chunk_size else min(_ITEMS_AT_ONCE, wanted[-1] - start + 1)
                values |= {item.index: item_value(item) for item in client.result_page(batch_id, start, limit).items}
    return {
        job_id: {"index": each.start, "count": len(each), "value": values.get(each.start)}
        for job_id, each in indexes.items()
    }
