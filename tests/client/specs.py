"""Specs for tests on a real controller."""

import shlex
import sys

from tests.support.controller import unique_name

POOL = {"pool": {"workers": 1}}
SLEEPING_POOL = {"pool": {"min_workers": 0, "max_workers": 1}}


def service(text, **fields):
    """It answers `text` at /."""
    serve = f'exec {shlex.quote(sys.executable)} -m http.server --bind 127.0.0.1 "$WARMFLEET_PORT"'
    return {"run": f"echo {text} > index.html; {serve}", "service": {"ports": 8080, "replicas": 1}, **fields}


def until_exists(path):
    return f"until [ -e {shlex.quote(str(path))} ]; do sleep 0.05; done"


def ready_pool(client, spec=POOL):
    name = unique_name("pool")
    client.apply_pool(name, spec)
    client.wait_ready(name, timeout=120)
    return name
