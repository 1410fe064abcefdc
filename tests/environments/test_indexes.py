"""The user's settings for indexes, certificates and proxies hold, and credentials stay secret."""

import contextlib
import datetime
import ipaddress
import os
import subprocess
import sys

import psutil
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from uv import find_uv_bin

from tests.environments.steps import BUILDING, run, start_pool, worker_logs
from tests.support.packages import Index, build_wheel, only_from

PASSWORD = "hunter2-of-the-index"
NO_INDEX = {"PIP_INDEX_URL": ""}


@pytest.fixture
def private(tmp_path, package):
    with contextlib.closing(Index(tmp_path / "private", PASSWORD)) as index:
        index.publish(f"{package}own", "1.0")
        yield index


def publish_repository(folder, name):
    """Serve a git repository as `repo.git`. Its build backend is its own, and only hands over a finished wheel."""
    source = folder / "source"
    wheel = build_wheel(source, name, "1.0").name
    (source / "pyproject.toml").write_text('[build-system]\nrequires = []\nbuild-backend = "own"\nbackend-path = ["."]')
    (source / "own.py").write_text(
        f"import shutil\ndef build_wheel(to, *_): shutil.copy({wheel!r}, to); return {wheel!r}"
    )
    steps = "git init -qb main && git add . && git -c user.name=a -c user.email=a@a commit -qm a"
    steps += " && git clone -q --bare . ../repo.git && git -C ../repo.git update-server-info"
    subprocess.run(steps, shell=True, cwd=source, check=True)


def signed_certificate(folder):
    """Write the certificates of an authority and of 127.0.0.1, and the latter's key. Return their paths."""
    now, day = datetime.datetime.now(datetime.timezone.utc), datetime.timedelta(days=1)
    key, pem = ec.generate_private_key(ec.SECP256R1()), serialization.Encoding.PEM
    authority, server = (x509.Name.from_rfc4514_string(f"CN={name}") for name in ("authority", "server"))
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    for file, name, extension in [("ca", authority, x509.BasicConstraints(True, None)), ("cert", server, address)]:
        builder = x509.CertificateBuilder(authority, name, key.public_key(), len(file), now - day, now + day)
        (folder / file).write_bytes(
            builder.add_extension(extension, False).sign(key, hashes.SHA256()).public_bytes(pem)
        )
    (folder / "key").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    return folder / "ca", folder / "cert", folder / "key"


@pytest.mark.parametrize("where", ["variable", "reference", "written", "url", "git"])
@pytest.mark.slow
def test_a_password_is_in_no_log_key_or_record_and_a_new_one_builds_nothing(
    client, controller, private, package, where
):
    def spec(password):
        name, url = f"{package}own", private.url.replace("://", "://user:{}@")
        wheel = f"{url.format('${TOKEN}')}{name}/{name}-1.0-py3-none-any.whl"
        return {
            "variable": {"requirements": [name], "secrets": {"PIP_INDEX_URL": url.format(password)}},
            "reference": {"requirements": [f"-i {url.format('${TOKEN}')}", name], "secrets": {"TOKEN": password}},
            "written": {"requirements": [f"--extra-index-url {url.format(password)}", name]},
            "git": {"requirements": [f"{name} @ git+{url.format(password)}repo.git@main"]},
            "url": {"requirements": [f"{name} @ {wheel}"], "secrets": {"TOKEN": password}},
        }[where]

    if where == "git":
        publish_repository(private.folder, f"{package}own")
    pool = start_pool(client, **spec(PASSWORD), envs={"UV_NO_CACHE": "1"} if where == "git" else {})
    assert run(client, pool, f"{package}own", **spec(PASSWORD)) == "1.0"
    assert PASSWORD not in repr([client.status(pool), client.versions(pool)])
    kept = [path for path in controller.home.path.rglob("*") if path.is_file() and not path.is_symlink()]
    assert [path for path in kept if PASSWORD.encode() in path.read_bytes()] == []

    private.password = "another-password"
    log = worker_logs(client, start_pool(client, **spec(private.password)))
    assert "Resolving" not in log
    assert BUILDING not in log


@pytest.mark.slow
def test_the_password_of_a_projects_index_is_on_no_command_line(client, private, package, tmp_path):
    url = private.url.replace("://", f"://user:{PASSWORD}@")
    (tmp_path / "pyproject.toml").write_text(
        f'[project]\nname = "app"\nversion = "0"\ndependencies = ["{package}own"]\n'
        f'[[tool.uv.index]]\nname = "ours"\nurl = "{url}"\n'
    )
    pool, commands = start_pool(client), []
    agent = psutil.Process(client.status(pool).replicas[0].pid)
    private.on_request = lambda path: commands.extend(" ".join(each.cmdline()) for each in agent.children(True))
    spec = {"requirements": str(tmp_path / "pyproject.toml"), "envs": {"UV_NO_CACHE": "1"}}

    assert run(client, pool, f"{package}own", **spec) == "1.0"
    assert any(" pip install " in command for command in commands)
    assert [command for command in commands if PASSWORD in command] == []


def test_a_wrong_password_is_explained_and_not_shown(client, private, package):
    url = private.url.replace("://", "://user:wrong-password@")
    spec = {"run": "true", "requirements": [f"{package}own"], "envs": {"PIP_INDEX_URL": url}}
    job = client.wait(client.submit(spec, pool=start_pool(client)))
    assert "401" in job.reason
    assert "wrong-password" not in job.reason + client.logs(job)


def test_pips_file_gives_the_indexes_and_the_certificate(client, index, package, tmp_path):
    authority, *tls = signed_certificate(tmp_path)
    build_wheel(tmp_path / "wheels", f"{package}near", "1.0", [package])
    with contextlib.closing(Index(tmp_path / "secure", tls=tls)) as secure:
        secure.publish(package, "0.5")  # as with pip, the best version on any index wins
        secure.publish(f"{package}own", "1.0", [f"{package}near"])
        (tmp_path / "pip.conf").write_text(
            f"[global]\nindex-url = {index.url}\ncert = {authority}\n"
            f"[install]\nextra_index_url =\n    {secure.url}\nfind-links = /no/such/folder {tmp_path}/wheels\n"
        )
        envs = {**NO_INDEX, "PIP_CERT": "", "PIP_CONFIG_FILE": str(tmp_path / "pip.conf")}
        pool = start_pool(client, requirements=[f"{package}own"], envs=envs)
    assert run(client, pool, f"echo $({package}own) $({package}near) $({package})") == "1.0 1.0 1.0"


@pytest.mark.slow
def test_a_job_gets_the_packages_of_its_own_pools_index(client, package, tmp_path):
    assert run(client, start_pool(client), package, requirements=[package]) == "1.0"
    with contextlib.closing(Index(tmp_path)) as other:
        other.publish(package, "0.1")
        assert run(client, start_pool(client, envs=only_from(other)), package, requirements=[package]) == "0.1"


@pytest.mark.slow
def test_pips_proxy_is_used(client, index, package, tmp_path):
    with contextlib.closing(Index(tmp_path / "behind")) as proxy:
        proxy.publish(package, "7.0")
        envs = {"PIP_PROXY": proxy.url, "NO_PROXY": "", "no_proxy": ""}
        assert run(client, start_pool(client, requirements=[f"{package}>1"], envs=envs), package) == "7.0"
    assert f"{index.url}{package}/" in proxy.requests


@pytest.mark.slow
def test_the_users_uv_toml_comes_before_pips_index(start_controller, index, package, tmp_path):
    with contextlib.closing(Index(tmp_path / "for-uv")) as other:
        other.publish(package, "0.1")
        (tmp_path / "uv").mkdir()
        (tmp_path / "uv/uv.toml").write_text(f'[[index]]\nurl = "{other.url}"\ndefault = true\n')
        with start_controller(env={**only_from(index), "XDG_CONFIG_HOME": str(tmp_path)}).client() as client:
            assert run(client, start_pool(client, requirements=[package]), package) == "0.1"


# A controller that tells its workers of no uv, and whose own uv is for another processor, as if they were remote.
ELSEWHERE = """
import platform, runpy, warmfleet.backends.local.backend as local
local.find_uv_bin, platform.machine = str, lambda: "another"
runpy.run_module("warmfleet.controller", run_name="__main__")
"""


@pytest.mark.slow
def test_a_worker_that_cannot_use_the_controllers_uv_installs_one_with_pip(start_controller, index, package):
    index.publish("uv", "1.0", script=f'#!/bin/sh\nexec {find_uv_bin()} "$@"\n')
    controller = start_controller(
        env={**only_from(index), "PATH": os.defpath}, command=(sys.executable, "-c", ELSEWHERE)
    )
    with controller.client() as client:
        pool = start_pool(client, requirements=[package])
        assert run(client, pool, package) == "1.0"
        assert "Installing uv with pip" in worker_logs(client, pool)
