"""After a restore from backup, no number comes to mean something else."""

import contextlib
import shutil
import sqlite3

import pytest

from tests.support.board import Board
from warmfleet.model.errors import NotFoundError


def copy_database(source, target):
    with contextlib.closing(sqlite3.connect(source)) as live, contextlib.closing(sqlite3.connect(target)) as copy:
        live.backup(copy)


def back_up(home, backup):
    shutil.copytree(home.path, backup, ignore=shutil.ignore_patterns("state.db*", "replicas", ".*"))
    copy_database(home.database, backup / "state.db")


def restore_database(home, backup):
    copy_database(backup / "state.db", home.database)


def restore_folder(home, backup):
    """Leave no trace of what came after the backup, as on a new machine."""
    shutil.rmtree(home.path)
    shutil.copytree(backup, home.path)


def use(client, word):
    """Return the numbers of a new version, of its worker and of a job on that worker."""
    version = client.apply_pool("pool", {"pool": {"workers": 1}, "envs": {"WORD": word}}).version
    client.wait_ready("pool", timeout=90)
    job = client.wait(client.submit({"run": "echo $WORD $WARMFLEET_REPLICA_ID"}, pool="pool"), timeout=90)
    said, worker = client.logs(job).split()
    assert said == word
    return version, int(worker), job.id


@pytest.mark.parametrize("restore", [restore_database, restore_folder])
def test_numbers_go_on_after_a_restore(start_controller, tmp_path, restore):
    controller = start_controller()
    with controller.client() as client:
        client.apply_pool("pool", {"pool": {"min_workers": 0, "max_workers": 1}})
        back_up(controller.home, tmp_path / "backup")
        forgotten = use(client, "forgotten")
        if restore is restore_folder:
            controller.remove_fleets()
    controller.kill()
    restore(controller.home, tmp_path / "backup")
    with controller.start().client() as client:
        assert all(new > old for new, old in zip(use(client, "new"), forgotten, strict=True))
        with pytest.raises(NotFoundError):
            client.job(forgotten[2])


def test_an_orderly_restart_skips_no_number(start_controller):
    controller = start_controller()
    with controller.client() as client:
        assert use(client, "first") == (1, 1, 1)
    controller.stop()
    with controller.start().client() as client:
        assert use(client, "second") == (2, 2, 2)


def test_a_job_that_runs_again_after_a_restore_keeps_both_logs(start_controller, tmp_path):
    controller, board = start_controller(), Board(tmp_path)
    with controller.client() as client:
        client.apply_pool("pool", {"pool": {}})
        job = client.submit({"run": board.hold("job", f"echo run $(wc -l < {tmp_path}/said)")}, pool="pool")
        board.wait_for("job")
        back_up(controller.home, tmp_path / "backup")
        board.open("job")
        client.wait(job, timeout=90)
        # Its worker has had the answer to that ending by the time that it runs another job.
        client.wait(client.submit({"run": "true"}, pool="pool"), timeout=90)
    controller.stop()
    restore_database(controller.home, tmp_path / "backup")
    with controller.start().client() as client:
        assert client.wait(job, timeout=90).status == "SUCCEEDED"
        first, _, note, second = client.logs(job).splitlines()
        assert (first, "restored from a backup" in note, second) == ("run 1", True, "run 2")
