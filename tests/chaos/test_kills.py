"""Random `kill -9` under load. `CHAOS=full` (`make chaos`) is the whole run, and `SEED` picks the victims."""

import contextlib
import os
import random
import signal
import threading
import time
from collections import Counter, defaultdict

import pytest
import requests

from tests.support.processes import processes_under
from tests.support.waiting import wait_until
from warmfleet.model.requests import Batch

KILLS, JOBS = (200, 10_000) if os.environ.get("CHAOS") == "full" else (16, 640)
SERVICE = {
    "service": {"replicas": 2, "ports": 8080},
    "run": "exec python -m http.server -b 127.0.0.1 $PORT 2>/dev/null",
}
# The lock is held by every process of an attempt, so a second copy of the job cannot take it.
JOB = """
exec 9> "$BOARD/lock-$WARMFLEET_JOB_ID"
flock -n 9 || echo $WARMFLEET_JOB_ID >> "$BOARD/overlaps"
echo $WARMFLEET_JOB_ID $WARMFLEET_REPLICA_ID >> "$BOARD/starts"
sleep 0.0$((RANDOM % 4))
[ $((WARMFLEET_JOB_ID % 40)) != 0 ] || sleep 1
echo $WARMFLEET_JOB_ID > $WARMFLEET_RESULT
"""
# Short enough to be sent ahead in runs. A slow item now and then has those behind it taken back.
ITEM = """
exec 9> "$BOARD/lock-$WARMFLEET_JOB_ID"
flock -n 9 || echo $WARMFLEET_JOB_ID >> "$BOARD/overlaps"
echo $WARMFLEET_JOB_ID $WARMFLEET_REPLICA_ID >> "$BOARD/starts"
[ $WARMFLEET_ITEM != 70 ] || sleep 0.5
echo $WARMFLEET_JOB_ID > $WARMFLEET_RESULT
"""
ITEMS = 100


class Traffic(threading.Thread):
    def __init__(self, url):
        super().__init__(daemon=True)
        self.url, self.sent, self.failures, self.done = url, 0, [], threading.Event()

    def run(self):
        with requests.Session() as session:
            while not self.done.wait(0.02):
                began = time.monotonic()
                try:
                    session.get(self.url, timeout=120).raise_for_status()
                except requests.RequestException as error:
                    self.failures.append((began, time.monotonic(), error))
                self.sent += 1


class Mayhem:
    def __init__(self, controller, client, traffic, chance):
        self.controller, self.client, self.traffic, self.chance = controller, client, traffic, chance
        self.dead_workers = set()
        self.excused = []  # stretches of time in which a request may fail

    def kill_controller(self):
        self.controller.kill()
        self.controller.start()

    def kill_worker(self):
        def living():
            return [each for each in self._ready("pool") if each.id not in self.dead_workers]

        worker = self.chance.choice(wait_until(living, timeout=180))
        self.dead_workers.add(worker.id)
        os.kill(worker.pid, signal.SIGKILL)

    def kill_replica(self):
        victim = self.chance.choice(self._ready("service"))
        with self._excuse():
            os.kill(victim.pid, signal.SIGKILL)
            wait_until(lambda: len({each.id for each in self._ready("service")} - {victim.id}) == 2, timeout=180)

    def kill_balancer(self):
        (victim,) = wait_until(self._balancers)
        with self._excuse():
            victim.kill()
            wait_until(lambda: set(self._balancers()) - {victim}, timeout=180)

    @contextlib.contextmanager
    def _excuse(self):
        began = time.monotonic()
        yield
        sent, failed = self.traffic.sent, len(self.traffic.failures)
        wait_until(lambda: self.traffic.sent - sent > len(self.traffic.failures) - failed + 1, timeout=180)
        self.excused.append((began, time.monotonic()))

    def _ready(self, name):
        return [replica for replica in self.client.status(name).replicas if replica.status == "READY"]

    def _balancers(self):
        return processes_under(self.controller.home.path, where=lambda each: "warmfleet.balancer" in each.cmdline())


def workers_by_job(board):
    """Return the workers on which each job started, in order."""
    workers_of = defaultdict(list)
    for line in (board / "starts").read_text().splitlines():
        job_id, worker_id = map(int, line.split())
        workers_of[job_id].append(worker_id)
    return workers_of


def check_repeats(workers_of, dead_workers):
    for job_id, workers in workers_of.items():
        assert len(set(workers)) == len(workers), f"job {job_id} ran twice on one worker"
        assert set(workers[:-1]) <= dead_workers, f"job {job_id} ran again, though its worker lived"


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_no_item_of_a_batch_is_lost_or_doubled(start_controller, tmp_path):
    controller, chance = start_controller(max_recoveries=100), random.Random(int(os.environ.get("SEED", "0")))
    with controller.client() as client:
        client.apply_pool("pool", {"pool": {"workers": 3}, "envs": {"BOARD": str(tmp_path)}})
        mayhem, batches = Mayhem(controller, client, None, chance), []
        options = Batch(items=client.upload_items(range(ITEMS)), max_failures=ITEMS)
        for number in range(KILLS // 2):
            once = number % 4 == 3
            spec = {"run": ITEM, "resources": {"job_recovery": "none"} if once else {}}
            batch, enough = client.submit(spec, pool="pool", batch=options), chance.randrange(10, 60)
            while batch.batch.succeeded < enough and not batch.status.ended:
                batch = client.poll_job(batch, after=batch.revision)
            (mayhem.kill_worker if number % 2 else mayhem.kill_controller)()
            batches.append((once, list(client.results(client.wait(batch, timeout=300)))))

    workers_of = workers_by_job(tmp_path)
    assert not (tmp_path / "overlaps").exists()
    check_repeats(workers_of, mayhem.dead_workers)
    for once, items in batches:
        succeeded = [item for item in items if item.status == "SUCCEEDED"]
        assert all(item.result == item.job_id and item.job_id in workers_of for item in succeeded)
        # Without recovery, the one item that was on the killed worker fails.
        assert len(succeeded) >= ITEMS - once
        assert not once or all(len(workers_of[item.job_id]) <= 1 for item in items)


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_no_job_is_lost_doubled_or_needlessly_repeated(start_controller, tmp_path):
    controller, chance = start_controller(max_recoveries=100), random.Random(int(os.environ.get("SEED", "0")))
    with controller.client() as client:
        client.apply_pool("pool", {"pool": {"workers": 3}, "envs": {"BOARD": str(tmp_path)}})
        client.apply_service("service", SERVICE)
        traffic = Traffic(client.wait_ready("service", timeout=180).endpoint)
        mayhem = Mayhem(controller, client, traffic, chance)
        kinds = [mayhem.kill_controller, mayhem.kill_worker, mayhem.kill_replica, mayhem.kill_balancer]
        kills = chance.sample(kinds, KILLS, counts=[KILLS * 3 // 8, KILLS * 3 // 8, KILLS // 8, KILLS // 8])
        traffic.start()
        jobs = []
        try:
            for kill in kills:
                jobs += client.submit_many([{"run": JOB}] * (JOBS // KILLS), pool="pool")
                client.wait(chance.choice(jobs[-JOBS // KILLS :]), timeout=300)
                kill()
            ended = client.wait_all(jobs, timeout=600)
        finally:
            traffic.done.set()
            traffic.join()

    assert [(job.status, job.result) for job in ended] == [("SUCCEEDED", job.id) for job in jobs]
    assert not (tmp_path / "overlaps").exists()
    workers_of = workers_by_job(tmp_path)
    assert set(workers_of) == {job.id for job in jobs}
    check_repeats(workers_of, mayhem.dead_workers)
    unexcused = [each for each in traffic.failures if not any(a <= each[1] and each[0] <= b for a, b in mayhem.excused)]
    assert unexcused == []
    repeated = sum(len(workers) > 1 for workers in workers_of.values())
    assert repeated, "no kill hit a running job"
    print(
        f"\n{dict(Counter(kill.__name__ for kill in kills))}; {len(jobs)} jobs, {repeated} run again; "
        f"{traffic.sent} requests, {len(traffic.failures)} failed"
    )
