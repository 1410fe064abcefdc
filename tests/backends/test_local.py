import contextlib
import dataclasses
import importlib.util
import os
import shutil
import signal
import subprocess
import sys
import zipfile

import psutil
import pytest
from uv import find_uv_bin

from tests.agent.peer import Peer
from tests.backends.contract import BackendContract, Rig, Witness
from tests.support.processes import processes_under
from warmfleet.backends.base import BackendError, NoCapacityError
from warmfleet.backends.local import LocalBackend
from warmfleet.backends.local.host import Host, other_host
from warmfleet.backends.processes import ProcessId
from warmfleet.home import Home
from warmfleet.model.errors import SpecError
from warmfleet.model.spec import Resources, Spec
from warmfleet.settings import Settings


class TestContract(BackendContract):
    def make_backend(self, context):
        return LocalBackend(context)

    def settings(self):
        return Settings(local={"gpus": "NVIDIA L4, NVIDIA L4, NVIDIA A100-SXM4-80GB", "inherit_env": "MINE_*,WARM*"})

    def kill_agent(self, rig, replica):
        os.kill(replica.handle["pid"], signal.SIGKILL)


@pytest.fixture
def rig(tmp_path):
    with contextlib.closing(Peer()) as peer, contextlib.closing(Rig(TestContract(), tmp_path / "a home", peer)) as rig:
        yield rig
    assert not processes_under(tmp_path / "a home")
    assert not list((tmp_path / "a home").glob("replicas/*"))


def folder_of(rig, replica):
    return rig.context.home.replicas / replica.name


def output(replica, script):
    ending = replica.line.run(script)
    assert ending.outcome == "succeeded", replica.line.log(ending.key)
    return replica.line.log(ending.key)


def test_a_replica_inherits_only_what_is_allowed(rig, monkeypatch):
    kept = {"https_proxy": "http://127.0.0.1:1", "PIP_INDEX_URL": "x", "SSL_CERT_FILE": "y", "MINE_TOO": "z"}
    withheld = ["AIRFLOW__CORE__FERNET_KEY", "AWS_SECRET_ACCESS_KEY", "WARMFLEET_TOKEN", "PYTHONPATH", "PIP_TARGET"]
    for name, value in {**kept, **dict.fromkeys(withheld, "withheld")}.items():
        monkeypatch.setenv(name, value)
    replica = rig.ready()
    lines = output(replica, "env").splitlines()
    assert {f"{name}={value}" for name, value in kept.items()} <= set(lines)
    assert f"HOME={folder_of(rig, replica).resolve()}/home" in lines
    assert not [line for line in lines if line.endswith("=withheld")]
    assert "withheld" not in psutil.Process(replica.handle["pid"]).environ().values()


@pytest.mark.parametrize(
    "install",
    [
        "pip install",
        # The dry run comes first, so that a failure of this test leaves the machine's Python as it was.
        'uv pip install --system --dry-run --no-index $WHEEL 2>&1 | grep "environment at: $VIRTUAL_ENV$" &&'
        " uv pip install --system",
    ],
    ids=["pip", "uv --system"],
)
def test_packages_are_installed_into_the_replica_alone(rig, tmp_path, install):
    wheel = tmp_path / "only_here-1-py3-none-any.whl"
    with zipfile.ZipFile(wheel, "w") as files:
        files.writestr("only_here.py", "print('installed')")
        files.writestr("only_here-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: only-here\nVersion: 1\n")
        files.writestr("only_here-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        files.writestr("only_here-1.dist-info/RECORD", "")
    setup = f'uv() {{ {find_uv_bin()} "$@"; }}; WHEEL={wheel}; {install} --no-index $WHEEL'
    replica, other = rig.ready(setup=setup), rig.ready()
    assert output(replica, "python -c 'import only_here'") == "installed\n"
    assert other.line.run("python -c 'import only_here'").outcome == "failed"
    assert other.line.run("python3 -c 'import pydantic'").outcome == "failed"
    importlib.invalidate_caches()
    assert importlib.util.find_spec("only_here") is None


def test_a_launch_finds_an_agent_whose_pid_was_never_written_down(rig):
    replica = rig.ready(setup="sleep 600 &")
    handle, replica.handle = replica.handle, {}
    (folder_of(rig, replica) / "agent.pid").unlink()
    rig.restart()
    assert rig.launch(replica).handle == handle
    assert len(replica.line.sessions) == 1


def test_a_launch_starts_over_in_a_half_made_folder(rig):
    replica = rig.new()
    (folder_of(rig, replica) / "venv").mkdir(parents=True)
    assert rig.states() == {replica.name: "starting"}
    rig.launch(replica)
    replica.line.phase("ready")


def test_a_launch_that_cannot_write_says_where(rig):
    rig.context.home.replicas.touch()
    with pytest.raises(BackendError, match=r"Cannot start a replica in .*replicas"):
        rig.launch(rig.new())


@pytest.mark.parametrize("record", ["{pid} another-start-time", ""], ids=["pid reused", "pid lost"])
def test_after_a_reboot_a_replica_has_ended_and_the_pid_s_new_owner_is_left_alone(rig, record):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as stranger:
        replica = rig.new()
        replica.handle = {"pid": stranger.pid}
        folder_of(rig, replica).mkdir(parents=True)
        (folder_of(rig, replica) / "agent.pid").write_text(record.format(pid=stranger.pid))
        assert rig.states(replica) == {replica.name: "ended"}
        rig.stop(replica)
        stranger.stdin.close()
        assert stranger.wait() == 0


def test_a_replica_of_another_host_is_neither_lost_nor_launched_again_nor_confirmed_stopped(rig):
    replica = rig.new()
    replica.handle = {"pid": 1, "host": ["first", "its machine id", str(rig.context.home.replicas), "its folder", ""]}
    assert rig.states(replica) == {replica.name: "unreachable"}
    for call in (rig.launch, rig.stop):
        with pytest.raises(BackendError, match="on the host 'first'"):
            call(replica)
    replica.handle = {}


def test_a_replica_of_release_0_1_0_is_known_by_its_folder_even_when_its_stop_is_repeated(rig):
    rig.context = dataclasses.replace(rig.context, settings=Settings(database_url="postgresql://shared"))
    ours, theirs = rig.ready(), rig.new()
    ours.handle, theirs.handle = {"pid": ours.handle["pid"]}, {"pid": 1}
    for _ in range(2):
        rig.restart()
        rig.stop(ours)
    assert ProcessId.of(ours.handle["pid"]) is None
    with pytest.raises(BackendError, match="on another host"):
        rig.stop(theirs)
    rig.restart()
    assert list(rig.states()) == [ours.name]
    ours.handle = theirs.handle = {}
    rig.stop(ours)


@pytest.mark.parametrize(
    ("changed", "database", "is_here"),
    [
        pytest.param("name", "postgresql", True, id="renamed"),
        pytest.param("folder_id", "postgresql", True, id="its state folder emptied"),
        pytest.param("process_table", "postgresql", True, id="rebooted, or a new container of the same name"),
        pytest.param("name machine_id process_table", "sqlite", True, id="any new container on the volume of SQLite"),
        pytest.param("name process_table", "postgresql", False, id="a container of another name on the volume"),
        pytest.param("folder_id process_table", "postgresql", False, id="the same compose file on another machine"),
        pytest.param("machine_id process_table", "postgresql", False, id="a clone of the disk"),
        pytest.param("folder folder_id", "postgresql", False, id="another state folder"),
        pytest.param("folder_id process_table", "sqlite", False, id="a backup restored elsewhere"),
    ],
)
def test_which_changes_make_another_host(tmp_path, changed, database, is_here):
    first = Host.current(Home(tmp_path))._replace(process_table="a boot")
    assert Host.current(Home(tmp_path)).succeeds(first)
    later = first._replace(**dict.fromkeys(changed.split(), "other"))
    assert (other_host("wf", {"host": list(first)}, later, shared_database=database != "sqlite") is None) == is_here


@pytest.mark.parametrize("database", [None, "postgresql://"] if sys.platform == "linux" else [None])
def test_a_renamed_host_keeps_its_replicas(rig, monkeypatch, database):
    replica = rig.ready()
    monkeypatch.setattr("socket.gethostname", lambda: "on another network")
    rig.context = dataclasses.replace(rig.context, settings=Settings(database_url=database))
    rig.restart()
    assert rig.states(replica) == {replica.name: "running"}
    rig.stop(replica)
    assert ProcessId.of(replica.handle["pid"]) is None


def test_an_adopted_agent_s_exit_is_announced_with_its_last_output(rig):
    replica = rig.ready()
    rig.restart()
    assert rig.states(replica) == {replica.name: "running"}
    os.kill(replica.handle["pid"], signal.SIGTERM)
    assert rig.changed.wait(60)
    seen = rig.call(rig.backend.list({}, ()))[replica.name]
    assert seen.state == "ended"
    assert "SIGTERM" in seen.log_tail


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux keeps the mark outside the environment")
@pytest.mark.parametrize("trouble", ["killed", "frozen", "folder deleted"])
def test_stop_finds_a_job_with_no_variables_whatever_became_of_the_agent(rig, trouble):
    with contextlib.closing(Witness("127.0.0.1", 60)) as witness:
        replica, neighbour = rig.ready(), rig.ready()
        replica.line.start(f'env -i PATH="$PATH" {witness.script}wait')
        witness.meet()
        if trouble == "folder deleted":
            shutil.rmtree(folder_of(rig, replica))
            rig.restart()
            assert rig.states(replica)[replica.name] == "ended"
        else:
            os.kill(replica.handle["pid"], signal.SIGKILL if trouble == "killed" else signal.SIGSTOP)
        rig.stop(replica, grace=0.05)
        assert not witness.alive()
        assert ProcessId.of(replica.handle["pid"]) is None
        assert output(neighbour, "echo fine") == "fine\n"


def test_gpus_are_reserved_across_restarts_and_freed_by_stop(rig):
    def with_gpus(name, count):
        replica = rig.ready(Resources(accelerator={"name": name, "count": count}))
        return replica, output(replica, "echo $CUDA_VISIBLE_DEVICES").strip()

    (_, half), (_, other_half), (whole, second) = with_gpus("L4", 0.5), with_gpus("l4", 0.5), with_gpus("L4", 1)
    assert (half, other_half, second, with_gpus("A100-80GB", 1)[1]) == ("0", "0", "1", "2")
    assert rig.ready().line.reports[-1].machine.gpus == ()
    rig.restart()
    with pytest.raises(NoCapacityError):
        with_gpus("L4", 0.25)
    rig.stop(whole)
    assert with_gpus("L4", 1)[1] == "1"


UPLOAD = {"type": "upload", "digest": "0" * 64}


@pytest.mark.parametrize(
    ("spec", "resources", "field"),
    [
        ({}, {"accelerator": {"name": "L4", "count": 3}}, "resources.accelerators"),
        ({}, {"accelerator": {"name": "A10"}}, "resources.accelerators"),
        ({}, {"memory": {"gib": 1e6}}, "resources.memory"),
        ({}, {"memory": {"gib": 1, "per_cpu": True}, "cpus": {"count": 1e6}}, "resources.memory"),
        ({}, {"image_id": "docker:python"}, "resources.image_id"),
        ({"file_mounts": {"/data": UPLOAD}}, {}, "file_mounts./data"),
        ({"file_mounts": {"~/a/../../b": UPLOAD}}, {}, "file_mounts.~/a"),
        ({"file_mounts": {"~/b": {"type": "bucket", "storage": "s3://b"}}}, {}, "file_mounts.~/b"),
        ({"volumes": {"/v": "name"}}, {}, "volumes"),
    ],
)
def test_what_this_machine_can_never_give_is_refused_by_name(rig, spec, resources, field):
    with pytest.raises(SpecError, match=f"^{field}"):
        rig.backend.check(Spec(**spec), Resources(**resources))


def test_what_has_no_effect_is_reported(rig):
    spec = Spec(config={"kubernetes": {}}, file_mounts={"~/a": UPLOAD, "b": UPLOAD})
    notes = rig.backend.check(spec, Resources(use_spot=True, hardware={"disk_tier": "best"}, cpus={"count": 1e4}))
    fields = ["resources.disk_tier", "resources.use_spot", "config.kubernetes", "resources.cpus"]
    assert [note.split()[0] for note in notes] == fields
