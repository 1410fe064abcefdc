"""The cache that outlives workers: what is kept, what is never used, and what is removed."""

import json
import os
import signal
import subprocess
import sys
import threading
import time

import pytest

from tests.environments.steps import BUILDING, run, start_pool, worker_logs
from tests.support.packages import only_from
from tests.support.waiting import wait_until
from warmfleet.agent.environments import copies
from warmfleet.backends.local.settings import LocalSettings
from warmfleet.home import Home
from warmfleet.model.errors import InvalidInputError
from warmfleet.system.cache import Cache
from warmfleet.system.file_locks import try_lock

DAY = 24 * 3600


def command(controller, *words):
    done = subprocess.run(
        [sys.executable, "-m", "warmfleet.cli", *words], env=controller.env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def environment_of(controller, package):
    (entry,) = (each for each in Cache(controller.home.cache).entries() if f"{package}==1.0" in (each.packages or ()))
    return controller.home.cache / "environments" / entry.name


def test_what_a_worker_caches_is_there_for_the_next(client):
    client.down(start_pool(client, setup="mkdir -p ~/.cache/any && echo weights > ~/.cache/any/model"))
    assert run(client, start_pool(client), "cat ~/.cache/any/model") == "weights"


@pytest.mark.parametrize("how", ["pool's mount", "job's mount", "script", "login"])
def test_a_token_stays_with_its_worker_whose_models_are_shared_even_so(client, controller, tmp_path, how):
    (tmp_path / "token").write_text("secret")
    mount = {"file_mounts": {"~/.cache/huggingface/token": str(tmp_path / "token")}}
    pool_spec, job_spec = {
        "pool's mount": (mount, {}),
        "job's mount": ({}, mount),
        "script": ({"setup": "mkdir -p ~/.cache/huggingface; echo secret > ~/.cache/huggingface/token"}, {}),
        "login": ({"setup": "mkdir -p $(dirname $HF_TOKEN_PATH); echo secret > $HF_TOKEN_PATH"}, {}),
    }[how]
    shared, model = controller.home.cache / "home", f"huggingface/hub/{tmp_path.name}"
    script = f"mkdir -p ~/.cache/{model}; echo $(cat $HF_TOKEN_PATH) $(find {shared} -name token)"
    assert run(client, start_pool(client, **pool_spec), script, **job_spec) == "secret"
    assert (shared / model).is_dir()


@pytest.mark.slow
def test_a_build_that_is_killed_is_never_used(client, controller, index, package):
    installing, killed = threading.Event(), threading.Event()

    def stall(path):
        # The resolution is made first, so this request is that of the build.
        if list(controller.home.cache.glob("environments/*/partial-*/venv")):
            installing.set()
            killed.wait(60)

    index.on_request = stall
    try:
        spec = {"pool": {"workers": 1}, "requirements": [package], "envs": {"UV_NO_CACHE": "1"}}
        pool = client.apply_pool("killed", spec, wait=False)
        assert installing.wait(60)
        os.kill(client.status(pool).replicas[0].pid, signal.SIGKILL)
    finally:
        index.on_request = lambda path: None
        killed.set()
    assert run(client, client.wait_ready(pool, timeout=60), package) == "1.0"
    assert BUILDING in worker_logs(client, pool)
    assert not list(environment_of(controller, package).glob("partial-*"))


@pytest.mark.slow
def test_an_original_that_a_crash_has_damaged_is_built_again(client, controller, package):
    start_pool(client, requirements=[package])
    (module,) = environment_of(controller, package).glob(f"original/venv/lib/*/site-packages/{package}/__init__.py")
    module.write_text("")
    pool = start_pool(client, requirements=[package])
    assert run(client, pool, package) == "1.0"
    assert "damaged" in worker_logs(client, pool)


@pytest.mark.slow
def test_a_build_that_meets_a_full_disk_is_never_used(start_controller, index, package, tmp_path):
    index.publish(f"{package}big", "1.0", body=f"DATA = {'x' * 3_000_000!r}")
    disk = tmp_path / "disk"
    disk.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=2m", "tmpfs", disk], capture_output=True).returncode:
        pytest.skip("mounting a small disk needs root")
    try:
        controller = start_controller(env=only_from(index), local={"cache_folder": str(disk)})
        spec = {
            "run": f"{package}big",
            "requirements": [f"{package}big"],
            "envs": {"UV_CACHE_DIR": str(tmp_path / "uv")},
        }
        with controller.client() as client:
            pool = start_pool(client)
            # With 2 MB the package does not fit, with 4 its bytecode does not, and with 8 the worker's copy does not.
            for size in ("2m", "4m", "8m"):
                subprocess.run(["mount", "-o", f"remount,size={size}", disk], check=True)
                job = client.wait(client.submit(spec, pool=pool))
                assert (job.status, "No space left" in job.reason) == ("FAILED", True), (size, job.reason)
                assert bool(list(disk.glob("environments/*/original"))) == (size == "8m")
            subprocess.run(["mount", "-o", "remount,size=20m", disk], check=True)
            assert client.wait(client.submit(spec, pool=pool)).status == "SUCCEEDED"
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)


@pytest.mark.slow
def test_the_commands_list_the_cache_and_clear_only_what_is_not_in_use(client, controller, index, package):
    index.publish(f"{package}idle", "1.0")
    client.down(start_pool(client, requirements=[f"{package}idle"]))
    pool = start_pool(client, requirements=[package], setup="echo weights > ~/.cache/model")
    lines = command(controller, "cache", "list").splitlines()
    assert ["in use" in line for line in lines if package in line] == [True, False]

    kept = json.loads(command(controller, "cache", "clear", "--yes", "--json"))["kept"]
    assert {environment_of(controller, package).name, "~/.cache/model"} <= set(kept)
    assert f"{package}idle" not in command(controller, "cache", "list")
    assert run(client, pool, f"echo $({package}) $(cat ~/.cache/model)") == "1.0 weights"

    client.down(pool)
    command(controller, "cache", "clear", "--yes")
    assert Cache(controller.home.cache).entries() == []


@pytest.mark.slow
def test_the_cache_shrinks_to_its_size_as_its_workers_leave(start_controller, index, package):
    index.publish(f"{package}next", "1.0")
    controller = start_controller(env=only_from(index), local={"cache_size_gb": 0})
    cache = Cache(controller.home.cache)

    def environments():
        return {entry.packages[0] for entry in cache.entries() if entry.packages}

    with controller.client() as client:
        staying = start_pool(client)
        client.down(start_pool(client, requirements=[package]))
        pool = start_pool(client, requirements=[f"{package}next"])
        wait_until(lambda: environments() == {f"{package}next==1.0"})
        assert run(client, pool, f"{package}next") == "1.0"
        client.down(pool), client.down(staying)
        wait_until(lambda: not cache.entries())


@pytest.mark.parametrize("name", ["home", "environments", "trash"])
def test_a_folder_with_files_that_the_cache_would_remove_is_refused(tmp_path, name):
    (tmp_path / name / "alice").mkdir(parents=True)
    with pytest.raises(InvalidInputError, match=f"local.cache_folder: .*/{name} was not made by Warmfleet"):
        LocalSettings(cache_folder=tmp_path).cache(Home(tmp_path / "state"))


def test_a_worker_leaves_such_a_folder_alone_and_works_without_it(start_controller, tmp_path):
    controller = start_controller(local={"cache_folder": str(tmp_path), "cache_size_gb": 0})
    with controller.client() as client:
        # The controller checks the folder first, which it cannot do for a pod.
        client.apply_pool("paused", {"pool": {"workers": 0}})
        thesis = put(tmp_path, "alice/thesis", 9)
        pool = start_pool(client)
        assert run(client, pool, "test -e ~/.cache/alice || echo apart") == "apart"
        assert "was not made by Warmfleet" in worker_logs(client, pool)
    assert (os.listdir(tmp_path), thesis.exists()) == (["home"], True)


def test_a_copy_has_the_content_modes_times_and_links_of_its_original(tmp_path):
    original = tmp_path / "original/venv"
    (original / "bin").mkdir(parents=True)
    (original / "bin/python").symlink_to("/no/such/python")
    for name, size, mode in [("empty.py", 0, 0o444), ("bin/program", 1_000_001, 0o755)]:
        (original / name).write_bytes(os.urandom(size))
        (original / name).chmod(mode)
        os.utime(original / name, ns=(0, 1_234_567_890_123_456_789))
    copies.record(original.parent)

    def described(folder):
        files = [folder / "empty.py", folder / "bin/program"]
        return [(file.read_bytes(), file.stat().st_mode, file.stat().st_mtime_ns) for file in files]

    copy = tmp_path / copies.borrow(str(tmp_path))[0]
    assert described(copy) == described(original)
    assert os.readlink(copy / "bin/python") == "/no/such/python"


def put(cache, name, days_unused):
    path = cache / "home" / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"x" * 100_000)
    os.utime(path, (time.time() - days_unused * DAY, time.time() - 100 * DAY))
    return path


def test_the_least_recently_used_model_goes_first_and_goes_whole(tmp_path):
    for name, days in [("a/config", 2), ("a/weights", 9), ("b/config", 8), ("b/weights", 8), ("c/weights", 3)]:
        put(tmp_path, f"huggingface/hub/{name}", days)
    cache = Cache(tmp_path)
    cache.trim(450_000)
    assert [entry.name for entry in cache.entries()] == ["~/.cache/huggingface/hub/c", "~/.cache/huggingface/hub/a"]


def test_while_a_worker_runs_what_is_open_or_was_used_today_stays(tmp_path):
    put(tmp_path, "old", 5), put(tmp_path, "today", 0.5)
    cache = Cache(tmp_path)
    with try_lock(cache.workers_lock, shared=True), put(tmp_path, "open/weights", 9).open():
        cache.trim(0)
        assert [entry.name for entry in cache.entries()] == ["~/.cache/open", "~/.cache/today"]
    cache.trim(0)
    assert cache.entries() == []
