"""`requirements` on pools, services, jobs and functions, with a real controller, agents and uv."""

import subprocess

import pytest
import requests
from uv import find_uv_bin

from tests.environments.steps import BUILDING, run, start_pool, version_of, worker_logs
from tests.support.controller import unique_name
from tests.support.packages import build_wheel, only_from
from tests.support.waiting import wait_until
from warmfleet.model.errors import RequirementsError
from warmfleet.model.requests import Batch, FunctionCall, FunctionSource

RETRIES = {"job_recovery": {"max_restarts_on_errors": 3}}


def packages(fleet):
    (only,) = fleet.packages.values()
    return only


def test_workers_that_start_together_share_one_build_and_a_later_pool_needs_no_index(client, index, package):
    index.publish(f"{package}top", "2.0", [package])
    first = start_pool(client, 2, requirements=[f"{package}top"], setup=f"{package}top > from-setup")
    log = worker_logs(client, first)
    assert (log.count("Resolving"), log.count(BUILDING)) == (1, 1)
    assert log.count(f"Requirements: {package}==1.0, {package}top==2.0") == 2
    assert (
        packages(first) == client.versions(first)[0].packages.popitem()[1] == (f"{package}==1.0", f"{package}top==2.0")
    )
    assert run(client, first, "cat from-setup") == "2.0"
    assert run(client, first, f"ls $VIRTUAL_ENV/lib/*/site-packages/{package}/__pycache__").endswith(".pyc")

    index.requests.clear()
    second = start_pool(client, requirements=[f"{package}top"], envs={"OTHER": "1"}, setup="echo other code")
    assert run(client, second, version_of(package)) == "1.0"
    assert BUILDING not in worker_logs(client, second)
    assert index.requests == []


def test_what_a_worker_installs_or_edits_reaches_no_other_worker(client, index, package):
    index.publish(f"{package}extra", "1.0")
    index.publish(f"{package}gone", "1.0")
    requirements = [package, f"{package}gone"]
    # The edit keeps the file's inode, size and time of modification.
    meddling = f"""
        set -e
        cd $VIRTUAL_ENV/lib/*/site-packages
        touch -r {package}/__init__.py ~/before
        printf "VERSION = '6.6'" | dd of={package}/__init__.py conv=notrunc
        touch -r ~/before {package}/__init__.py
        rm -r {package}/__pycache__ {package}gone
        pip install {package}extra
    """
    look = f"echo $({package}) $(cd $VIRTUAL_ENV/lib/*/site-packages; ls -d {package}extra {package}gone 2>/dev/null)"
    meddler = start_pool(client, requirements=requirements, setup=meddling)
    assert run(client, meddler, look) == f"6.6 {package}extra"
    assert run(client, start_pool(client, requirements=requirements), look) == f"1.0 {package}gone"

    inode = "stat -c %i $VIRTUAL_ENV/pyvenv.cfg"
    meddled = run(client, meddler, inode)
    client.down(meddler)
    heir = start_pool(client, requirements=requirements)
    assert run(client, heir, inode) == meddled
    assert run(client, heir, look) == f"1.0 {package}gone"


@pytest.mark.slow
def test_a_version_keeps_its_packages_through_a_restart_until_a_refresh_is_asked_for(start_controller, index, package):
    controller = start_controller(env=only_from(index))
    with controller.client() as client:
        pool = start_pool(client, name="kept", requirements=[package])
    index.publish(package, "2.0")
    controller.stop()
    with controller.start().client() as client:
        client.down(pool)
        pool = start_pool(client, name="kept", requirements=[package])
        assert run(client, pool, package) == "1.0"

        assert client.refresh_requirements() == 1
        assert packages(client.wait_ready(client.resize(pool, 2))) == (f"{package}==1.0",)
        assert packages(start_pool(client, 2, name="kept", requirements=[package])) == (f"{package}==2.0",)
        wait_until(lambda: run(client, "kept", package) == "2.0")


def test_only_unpinned_requirements_are_resolved_afresh_after_their_age(client, index, package):
    def apply(name, requirement):
        return start_pool(client, name=name, requirements=[requirement], requirements_max_age=0)

    apply("loose", package), apply("pinned", f"{package}==1.0")
    index.publish(package, "2.0")
    loose, pinned = apply("loose", package), apply("pinned", f"{package}==1.0")
    assert (loose.version, packages(loose)) == (2, (f"{package}==2.0",))
    assert (pinned.version, packages(pinned)) == (1, (f"{package}==1.0",))


def test_jobs_and_functions_with_conflicting_versions_share_a_worker(client, index, package):
    index.publish(package, "2.0")
    index.publish(package, "3.0")
    index.publish(f"{package}pools", "1.0")
    pool = start_pool(client, requirements=[package, f"{package}pools"])
    assert [run(client, pool, package, requirements=[f"{package}=={n}"]) for n in (1, 2)] == ["1.0", "2.0"]
    assert run(client, pool, package) == "3.0"
    assert "No module" in run(client, pool, f"{version_of(package + 'pools')} || true", requirements=[package])

    source = f"def which():\n    import os, {package}\n    return [{package}.VERSION, os.getpid()]\n"
    call = FunctionCall(function=FunctionSource(name="which", source=source))
    specs = [{"requirements": [f"{package}=={n}"]} for n in (1, 2, 1)]
    jobs = [client.wait(client.submit(spec, pool=pool, function=call)) for spec in [*specs, {}]]
    versions, pids = zip(*(job.result for job in jobs), strict=True)
    assert versions == ("1.0", "2.0", "1.0", "3.0")
    assert pids[0] == pids[2]
    assert len(set(pids)) == 3
    assert f"Requirements: {package}==2.0" in client.logs(jobs[1])


def test_a_service_and_a_job_with_a_worker_of_its_own_run_in_their_environments(client, package):
    server = f"{package} > index.html && python -m http.server $WARMFLEET_PORT --bind 127.0.0.1"
    spec = {"requirements": [package], "service": {"ports": 8080}, "run": server}
    service = client.wait_ready(client.apply_service(unique_name("service"), spec, wait=False), timeout=90)
    assert requests.get(service.endpoint, timeout=30).text == "1.0\n"
    assert run(client, None, package, requirements=[package]) == "1.0"


def test_a_conflict_fails_a_pool_at_once_with_the_resolvers_reason(client, index, package):
    index.publish(f"{package}top", "1.0", [f"{package}>=2"])
    with pytest.raises(RequirementsError, match=rf"(?s)No solution.*{package}>=2"):
        start_pool(client, name="conflict", requirements=[f"{package}top", f"{package}==1.0"])
    fleet = client.status("conflict")
    assert len(fleet.replicas) + len(fleet.past_replicas) == 1
    assert client.wait(client.submit({"run": "true"}, pool=fleet)).status == "FAILED_PRECHECKS"


def test_a_misspelt_package_fails_a_job_or_a_batch_with_no_retry_and_works_once_it_exists(client, index, package):
    pool, spec = start_pool(client), {"run": "true", "requirements": [f"{package}x"], "resources": RETRIES}
    for job in client.wait_all([client.submit(spec, pool=pool), client.submit(spec)]):
        assert (job.status, job.attempts) == ("FAILED_PRECHECKS", 1 if job.pool else 0)
        assert f"{package}x was not found" in " ".join(job.reason.split())
        assert "No solution found" in client.logs(job)
    batch = Batch(items=client.upload_items(range(1000)), max_failures=1000, item_retries=2)
    job = client.wait(client.submit(spec, pool=pool, batch=batch), timeout=60)
    assert (job.status, job.batch.failed) == ("FAILED_PRECHECKS", 1)

    index.publish(f"{package}x", "1.0")
    assert run(client, pool, f"{package}x", requirements=[f"{package}x"]) == "1.0"


@pytest.mark.slow
def test_an_index_that_is_down_is_worth_a_retry(client, index, package):
    def hang_up(path):
        raise ConnectionAbortedError

    spec = {"run": "true", "requirements": [package], "envs": {"UV_HTTP_RETRIES": "0"}}
    pool, index.on_request = start_pool(client), hang_up
    try:
        job = client.wait(
            client.submit({**spec, "resources": {"job_recovery": {"max_restarts_on_errors": 1}}}, pool=pool)
        )
    finally:
        index.on_request = lambda path: None
    assert (job.status, job.attempts) == ("FAILED", 2)


def test_each_kind_of_file_gives_its_versions(client, index, package, tmp_path):
    for version in ("2.0", "3.0"):
        index.publish(package, version)
    (tmp_path / "limits.txt").write_text(f"{package}<3\nunwanted==1\n")
    (tmp_path / "requirements.txt").write_text(f"# ours\r\n-c limits.txt\r\n{package}  # needed\r\n", encoding="utf-16")
    project = f"""
        [project]
        name = "app"
        version = "0"
        requires-python = ">=3.9"
        dependencies = ["{package}"]

        [tool.uv.sources]
        {package} = {{ index = "ours" }}

        [[tool.uv.index]]
        name = "ours"
        url = "{index.url}"
        explicit = true
    """
    (tmp_path / "pyproject.toml").write_text(project)
    subprocess.run([find_uv_bin(), "lock", "--no-cache", "--quiet"], cwd=tmp_path, check=True)
    index.publish(package, "4.0")

    pool, no_default = start_pool(client), {"PIP_INDEX_URL": f"{index.url}nothing/"}
    assert run(client, pool, package, requirements=str(tmp_path / "requirements.txt")) == "2.0"
    assert run(client, pool, package, requirements=str(tmp_path / "uv.lock"), envs=no_default) == "3.0"
    assert run(client, pool, package, requirements=str(tmp_path / "pyproject.toml"), envs=no_default) == "4.0"


def test_a_hash_in_the_requirements_is_enforced(client, package):
    spec = {"run": "true", "requirements": [f"{package}==1.0 --hash=sha256:{'0' * 64}"]}
    job = client.wait(client.submit(spec, pool=start_pool(client)))
    assert job.status == "FAILED_PRECHECKS"
    assert "Hash mismatch" in job.reason


@pytest.mark.slow
def test_a_wheel_in_the_workdir_that_has_changed_is_installed_anew(client, package, tmp_path):
    pool = start_pool(client)
    for word in ("old", "new"):
        wheel = build_wheel(tmp_path / "wheels", f"{package}own", "1.0", body=f"VERSION = {word!r}")
        for requirements in ([f"./wheels/{wheel.name}"], ["--find-links wheels", f"{package}own"]):
            assert run(client, pool, f"{package}own", requirements=requirements, workdir=str(tmp_path)) == word


@pytest.mark.slow
def test_a_jobs_environment_wins_over_one_that_bashrc_activates(client, index, package):
    index.publish(package, "2.0")
    pool = start_pool(client, requirements=[package], setup='echo ". $VIRTUAL_ENV/bin/activate" >> ~/.bashrc')
    assert run(client, pool, version_of(package), requirements=[f"{package}==1.0"]) == "1.0"
