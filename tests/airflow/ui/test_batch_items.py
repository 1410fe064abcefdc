"""The page's list of a batch's items."""

import pytest
from playwright.sync_api import expect

from warmfleet.model.requests import Batch

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("airflow"), pytest.mark.timeout(900)]


def test_each_job_shows_its_index_and_value(site, client, pool, visit):
    batch = Batch(items=client.upload_items(["a", "b", "<img src=x>"]), chunk_size=2)
    job = client.wait(client.submit({"run": "true"}, pool, batch=batch))

    rows = visit(site, f"/warmfleet/jobs/{job.id}").rows("Jobs")

    expect(rows).to_contain_text(['2: "<img src=x>"', '0 to 1: "a", …'])
