"""A private S3 server on loopback: SeaweedFS, which checks the signature of each request."""

import contextlib
import json
import os
import shutil
import socket
import subprocess

import pytest

from tests.support.waiting import wait_until

KEY, SECRET = "warmfleet", "not-a-real-secret"


@contextlib.contextmanager
def s3_server(folder):
    """Yield the URL of a running server."""
    if not shutil.which("weed"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("SeaweedFS's weed is not installed")
    identity = {"name": "tests", "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    with contextlib.ExitStack() as probes:
        ports = {
            f"{part}.port{kind}": probes.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
            for part in ("master", "volume", "filer", "s3")
            for kind in ("", ".grpc")
        }
    options = {
        **ports,
        "ip": "127.0.0.1",
        "dir": folder,
        "master.telemetry": "false",
        "master.volumeSizeLimitMB": 64,
        "volume.max": 32,
        "volume.minFreeSpace": 0,
        "filer.localSocket": "filer.sock",
        "s3": "true",
        "s3.config": "s3.json",
        "s3.localSocket": "s3.sock",
        "s3.port.iceberg": 0,
    }
    command = ["weed", "server", *(f"-{name}={value}" for name, value in options.items())]
    with (folder / "log").open("w") as log, subprocess.Popen(command, cwd=folder, stdout=log, stderr=log) as server:

        def listens():
            assert server.poll() is None, (folder / "log").read_text()
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", ports["s3.port"])) == 0

        try:
            wait_until(listens, what="SeaweedFS")
            yield f"http://127.0.0.1:{ports['s3.port']}"
        finally:
            server.kill()
