"""Stored files are checked as they are read, and one path of an archive is sent without the rest."""

import contextlib
import hashlib
import io
import os
import shutil
import tarfile

import psutil
import pytest

from tests.support.board import Board
from tests.support.controller import Controller
from tests.support.waiting import wait_until
from warmfleet import WarmfleetError
from warmfleet.model.errors import InvalidInputError, NotFoundError, SpecError
from warmfleet.model.requests import Batch

MIB = 2**20


@pytest.fixture(scope="module")
def controller(tmp_path_factory):
    with contextlib.closing(Controller(tmp_path_factory.mktemp("controller"))) as controller:
        with controller.start().client() as client:
            client.apply_pool("pool", {"pool": {}})
        yield controller


def run(client, script, **fields):
    return client.wait(client.submit({"run": script, **fields}, pool="pool"), timeout=90)


def leave_outputs(controller, client, script):
    """Return a job that has run the script in its outputs folder, and the stored file that holds them."""
    before = set(controller.home.files.glob("*"))
    job = run(client, f"cd $WARMFLEET_OUTPUTS; echo $WARMFLEET_JOB_ID > id; {script}")
    (stored,) = set(controller.home.files.glob("*")) - before
    return job, stored


def overwrite(path, offset, data=b"?"):
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(data)


def test_one_path_of_outputs_travels_alone(controller, client, tmp_path):
    script = "truncate -s 20M big; mkdir 'd é' 'd é2'; echo in > 'd é/a?&'; echo far > far; ln -s ../far 'd é/link'"
    job, _ = leave_outputs(controller, client, script)
    part = controller.request("GET", f"/v1/jobs/{job.id}/outputs", params={"path": "d é"}).content
    with tarfile.open(fileobj=io.BytesIO(part)) as archive:
        assert archive.getnames() == ["d é", "d é/a?&", "d é/link", "far"]

    assert client.download_outputs(f"{job.outputs}/d é/link", tmp_path).read_text() == "far\n"
    assert os.listdir(tmp_path) == ["d é"]
    assert (client.download_outputs(job.outputs, tmp_path / "all") / "big").stat().st_size == 20 * MIB
    with pytest.raises(NotFoundError, match=r"no 'd' among the files\. They hold: big"):
        client.download_outputs(f"{job.outputs}/d", tmp_path)

    agent = psutil.Process(client.status("pool").replicas[0].pid)
    written = agent.io_counters().write_chars
    mounts = {"folder": f"{job.outputs}/d é", "file": f"{job.outputs}/d é/a?&"}
    assert client.logs(run(client, "cat folder/link file", file_mounts=mounts)) == "far\nin\n"
    assert agent.io_counters().write_chars - written < MIB


def test_outputs_are_indexed_once(controller, client):
    job, _ = leave_outputs(controller, client, "truncate -s 20M big; touch 0 1 2 3 4")
    process = psutil.Process(controller.process.pid)
    assert run(client, "true", file_mounts={"in": f"{job.outputs}/id"}).status == "SUCCEEDED"
    read = process.io_counters().read_chars
    specs = [{"run": "cat in", "file_mounts": {"in": f"{job.outputs}/{name}"}} for name in range(5)]
    assert {each.status for each in client.wait_all(client.submit_many(specs, pool="pool"), 90)} == {"SUCCEEDED"}
    assert process.io_counters().read_chars - read < 5 * MIB


@pytest.mark.parametrize("path", ["", "/big"])
@pytest.mark.parametrize("size", [5000, 3 * MIB])
def test_damaged_outputs_are_never_delivered(controller, client, tmp_path, path, size):
    job, stored = leave_outputs(controller, client, f"truncate -s {size} big")
    client.download_outputs(f"{job.outputs}/id", tmp_path / "before")
    overwrite(stored, size // 2)
    with pytest.raises(NotFoundError, match="is damaged"):
        client.download_outputs(job.outputs + path, tmp_path / "after")
    assert not (tmp_path / "after").exists()
    with pytest.raises(SpecError, match=f"outputs of job {job.id} is damaged. Run that job again"):
        run(client, "true", file_mounts={"in": job.outputs + path})
    assert "Traceback" not in controller.log


def test_a_job_that_mounts_damaged_outputs_fails_with_the_reason(controller, client):
    job, stored = leave_outputs(controller, client, "truncate -s 3M big")
    overwrite(stored, 2 * MIB)
    failed = run(client, "true", file_mounts={"in": job.outputs})
    assert (failed.status, "is damaged" in failed.reason) == ("FAILED", True)


@pytest.mark.parametrize("damage", [os.unlink, lambda path: os.truncate(path, 100), lambda path: overwrite(path, 600)])
def test_a_new_upload_repairs_a_file(controller, client, tmp_path, damage):
    (tmp_path / "a").write_text(f"{tmp_path}" * 10)
    stored = controller.home.files / client.upload(tmp_path).digest
    damage(stored)
    assert client.logs(run(client, "cat a", workdir=str(tmp_path))) == f"{tmp_path}" * 10
    assert hashlib.sha256(stored.read_bytes()).hexdigest() == stored.name


def test_a_job_ends_whatever_became_of_the_folder_of_files(controller, client, tmp_path):
    files, script = controller.home.files, "echo 1 > $WARMFLEET_OUTPUTS/a"
    shutil.rmtree(files, ignore_errors=True)
    files.touch()
    try:
        job = run(client, script)
        assert (job.status, "cannot store the file" in job.reason) == ("FAILED", True)
        with pytest.raises(WarmfleetError, match="cannot store the file"):
            client.upload_items([1])
    finally:
        files.unlink()
    assert (client.download_outputs(run(client, script), tmp_path) / "a").read_text() == "1\n"


def test_damaged_items_are_repaired_by_their_next_upload(controller, client):
    items = client.upload_items(["a", "b", "c"])
    os.truncate(controller.home.files / items.digest, 0)
    with pytest.raises(SpecError, match="is damaged"):
        client.submit({"run": "true"}, pool="pool", batch=Batch(items=items))
    batch = client.submit({"run": "true"}, pool="pool", batch=Batch(items=client.upload_items(["a", "b", "c"])))
    assert client.wait(batch, timeout=90).batch.succeeded == 3


@pytest.mark.parametrize(
    "damage", [os.unlink, lambda path: os.truncate(path, 4), lambda path: overwrite(path, 4, b"7")]
)
def test_a_batch_stops_when_its_items_are_damaged_under_it(controller, client, tmp_path, damage):
    board, items = Board(tmp_path), client.upload_items(range(100, 120))
    batch = client.submit(
        {"run": board.hold("$WARMFLEET_ITEM")}, pool="pool", batch=Batch(items=items, max_failures=20)
    )
    board.wait_for("100")
    damage(controller.home.files / items.digest)
    (tmp_path / "gate-$WARMFLEET_ITEM").touch()
    batch = client.wait(batch, timeout=90)
    assert (batch.status, board.said) == ("FAILED", ["100"])
    assert batch.reason.startswith("Its items cannot be read")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('1\n{"a": NaN}\n', "line 2 holds NaN, which JSON does not have"),
        ("-Infinity\n", "line 1 holds -Infinity"),
        ('[\n  {"a": 1},\n  {"a": 2}\n]\n', "line 1 opens an array"),
        ('[{"a": 1},\n {"a": 2}]', "line 1 opens an array"),
        (f"{[1] * 50_000}\n1", "If the line is a list of all the items, write one item a line"),
        ('1\n{"a": 1\n', r"line 2 is not JSON \(.* at column 7\)"),
        ('{"a": 1}\n'.encode("utf-16"), "line 1 is not UTF-8"),
        ('1\n"é"\n'.encode("cp1252"), "line 2 is not UTF-8"),
        ("1\r2\r", "line 1 holds a carriage return"),
        ("```json\n1\n```", "line 1 is a comment or a Markdown code fence"),
        ('{"a":\xa01}', "line 1 has a no-break space"),
        ('[{"a": 1}, {"a": 2}]\n', "is one JSON array"),
    ],
    ids=range(12),
)
def test_bad_items_are_refused_for_their_true_cause(client, tmp_path, text, message):
    (tmp_path / "items.json").write_bytes(text if isinstance(text, bytes) else text.encode())
    with pytest.raises(InvalidInputError, match=message):
        client.submit({"run": "true"}, pool="pool", batch=Batch(items=client.upload(tmp_path / "items.json")))


@pytest.mark.parametrize("replaced", [False, True])
def test_a_job_ends_whatever_becomes_of_the_folder_of_logs(controller, client, tmp_path, replaced):
    board, logs = Board(tmp_path), controller.home.logs
    job = client.submit({"run": f"echo before; {board.hold('job', 'echo after')}"}, pool="pool")
    wait_until(lambda: client.logs(job))
    logs.rename(tmp_path / "logs")
    if replaced:
        logs.touch()
    board.open("job")
    assert client.wait(job, timeout=90).status == "SUCCEEDED"
    assert client.logs(job) == ("" if replaced else "after\n")
    if replaced:
        logs.unlink()
    assert client.logs(run(client, "echo next")) == "next\n"
