"""A batch through crashes. Airflow adds nothing here, so these use the client alone."""

import os
import signal
from collections import Counter

from tests.support.waiting import wait_until
from warmfleet.airflow.functions.remote_function import RemoteFunction
from warmfleet.model.requests import Batch

ITEMS, HELD = 200, 100


def load():
    import os

    return os.getpid()


def note(item, process, folder, held):
    import os
    import time

    with open(f"{folder}/starts", "a") as starts:
        print(item, file=starts)
    while item >= held and not os.path.exists(f"{folder}/go"):
        time.sleep(0.02)
    return [item, process]


def starts(folder):
    return Counter(map(int, (folder / "starts").read_text().split()))


def slow_starts(folder):
    return sum(times for item, times in starts(folder).items() if item >= HELD)


def start_and_hold(client, folder):
    """A batch whose two workers are both in the middle of an item, and have reported all the items before it."""
    (folder / "starts").touch()
    client.wait_ready(client.apply_pool("batch", {"pool": {"workers": 2}}), timeout=120)
    arguments = {"folder": str(folder), "held": HELD}
    call = RemoteFunction(note, {"process": load}, takes_item=True).call((), arguments, {}, None, client)
    job = client.submit(None, "batch", function=call, batch=Batch(items=client.upload_items(range(ITEMS))))
    wait_until(lambda: slow_starts(folder) == 2, 120)
    wait_until(lambda: client.job(job).batch.succeeded == len(starts(folder)) - 2, 120)
    return job


def finish(client, job):
    ended = client.wait(job, timeout=120)
    assert (ended.status, ended.batch.succeeded, ended.batch.failed) == ("SUCCEEDED", ITEMS, 0), ended.reason
    items, processes = zip(*(item.result for item in client.results(job)), strict=True)
    assert items == tuple(range(ITEMS))
    return set(processes)


def test_a_crash_of_the_controller_repeats_no_item_and_no_loader(start_controller, tmp_path):
    controller = start_controller()
    with controller.client() as client:
        job = start_and_hold(client, tmp_path)
        controller.kill()
        (tmp_path / "go").touch()
        controller.start()

        assert len(finish(client, job)) == 2
    assert set(starts(tmp_path).values()) == {1}


def test_a_lost_worker_repeats_only_its_item_and_uses_no_retry(client, tmp_path):
    job = start_and_hold(client, tmp_path)
    os.kill(client.status("batch").replicas[0].pid, signal.SIGKILL)
    # The new worker may begin with an earlier item, which a worker has held and given back.
    wait_until(lambda: slow_starts(tmp_path) == 3, 120)
    (tmp_path / "go").touch()

    finish(client, job)
    assert starts(tmp_path).total() == ITEMS + 1


def test_a_crash_of_the_controller_loses_no_half_of_a_split_chunk(start_controller, tmp_path):
    controller = start_controller()
    script = f'cd {tmp_path}; echo "$WARMFLEET_ITEM" >> starts; [[ $WARMFLEET_ITEM != *3* ]] || exit 1; '
    script += "until [ -e go ]; do sleep 0.02; done"
    with controller.client() as client:
        client.apply_pool("batch", {"pool": {"workers": 1}})
        options = {"chunk_size": 4, "split_failed_chunks": True, "max_concurrency": 1, "max_failures": 1}
        job = client.submit({"run": script}, "batch", batch=Batch(items=client.upload_items(range(4)), **options))
        wait_until(lambda: (tmp_path / "starts").exists() and "[0,1]" in (tmp_path / "starts").read_text(), 120)
        controller.kill()
        (tmp_path / "go").touch()
        controller.start()

        ended = client.wait(job, timeout=120)

    assert (ended.status, ended.batch.succeeded, ended.batch.failed) == ("SUCCEEDED", 3, 1)
    assert (tmp_path / "starts").read_text().split() == ["[0,1,2,3]", "[0,1]", "[2,3]", "[2]", "[3]"]
