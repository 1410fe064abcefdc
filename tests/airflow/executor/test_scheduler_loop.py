"""The executor as the scheduler's loop sees it, with no threads and no controller."""

import inspect
import time

import pytest
from airflow.jobs import scheduler_job_runner

from warmfleet.airflow import WarmfleetExecutor
from warmfleet.airflow.executor.tickets import Outcome, Ticket


@pytest.fixture
def executor(monkeypatch):
    monkeypatch.setattr(scheduler_job_runner, "time", time)  # puts back what `start` replaces
    executor = WarmfleetExecutor(parallelism=2)
    executor.start()
    return executor


def track(executor, key):
    ticket = Ticket(key, None, "default")
    executor._track(ticket)
    return ticket


def test_a_slot_is_free_as_soon_as_its_job_has_ended(executor):
    first, _ = track(executor, "first"), track(executor, "second")
    assert (executor.slots_available, executor.slots_occupied) == (0, 2)
    executor._open.close(first, Outcome(state="success"))
    assert (executor.slots_available, executor.slots_occupied) == (1, 1)
    # Airflow may give up on the task before it has heard of the end, which must not free a second slot.
    executor.running.discard("first")
    assert (executor.slots_available, executor.slots_occupied) == (1, 1)


def test_the_end_of_a_job_ends_one_idle_sleep_of_the_scheduler(executor):
    assert "time.sleep(" in inspect.getsource(scheduler_job_runner.SchedulerJobRunner._run_scheduler_loop)
    executor._open.close(track(executor, "task"), Outcome(state="success"))
    scheduler_job_runner.time.sleep(3600)
    assert not executor._open.closed.is_set()
