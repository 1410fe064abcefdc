import asyncio
import contextlib
import json
import ssl
import subprocess

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Server

from warmfleet.backends.base import BackendUnreachableError
from warmfleet.backends.kubernetes.api import KubernetesApi


def certificate(folder, name, *options):
    """Make a certificate without the extensions that strict checking demands."""
    (folder / "empty.cnf").write_text("[req]\ndistinguished_name = name\n[name]\n")
    key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", f"{name}.key"]
    command = ["openssl", "req", "-x509", "-config", "empty.cnf", "-subj", f"/CN={name}", "-out", name, *key, *options]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)


@pytest.fixture
def call(tmp_path, monkeypatch):
    """Call a server over TLS, with the default checks of Python 3.13."""
    for name in ("authority", "stranger"):
        certificate(tmp_path, name, "-addext", "basicConstraints=CA:TRUE")
    certificate(
        tmp_path, "server", "-CA", "authority", "-CAkey", "authority.key", "-addext", "subjectAltName=IP:127.0.0.1"
    )
    serving = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    serving.load_cert_chain(tmp_path / "server", tmp_path / "server.key")
    default_context = ssl.create_default_context

    def strict_context(*arguments, **options):
        context = default_context(*arguments, **options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    monkeypatch.setattr(ssl, "create_default_context", strict_context)
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "kubeconfig"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    async def echo(request):
        return web.json_response({"authorization": request.headers.get("Authorization")})

    async def calling(user, authority):
        application = web.Application()
        application.router.add_get("/", echo)
        async with contextlib.AsyncExitStack() as stack:
            server, api = Server(application), KubernetesApi("test")
            await server.start_server(ssl=serving)
            stack.push_async_callback(server.close)
            stack.push_async_callback(api.close)
            cluster = {"server": f"https://127.0.0.1:{server.port}", "certificate-authority": str(tmp_path / authority)}
            config = {
                "clusters": [{"name": "test", "cluster": cluster}],
                "contexts": [{"name": "test", "context": {"cluster": "test", "user": "me"}}],
                "users": [{"name": "me", "user": user}],
            }
            (tmp_path / "kubeconfig").write_text(json.dumps(config))
            return await api.call("GET", "/")

    return lambda user, authority="authority": asyncio.run(calling(user, authority))


def test_an_authority_that_strict_checking_refuses_is_accepted_and_a_wrong_one_is_not(call):
    assert call({"token": "mine"}) == {"authorization": "Bearer mine"}
    with pytest.raises(BackendUnreachableError, match="certificate verify failed"):
        call({"token": "mine"}, "stranger")


def test_a_failed_exec_plugin_is_reported(call):
    plugin = {
        "apiVersion": "client.authentication.k8s.io/v1",
        "command": "sh",
        "args": ["-c", "echo expired >&2; exit 3"],
    }
    with pytest.raises(BackendUnreachableError, match=r"exec: process returned 3\. expired"):
        call({"exec": plugin})
