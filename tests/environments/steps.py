"""What the tests of environments do again and again."""

from tests.support.controller import unique_name

BUILDING = "Building the environment"


def start_pool(client, workers=1, name=None, **spec):
    applied = client.apply_pool(name or unique_name("pool"), {"pool": {"workers": workers}, **spec}, wait=False)
    return client.wait_ready(applied, timeout=90)


def run(client, pool, command, **spec):
    """Run a command that must succeed, and return the last line that it printed."""
    job = client.wait(client.submit({"run": command, **spec}, pool=pool), timeout=90)
    log = client.logs(job)
    assert job.status == "SUCCEEDED", (job.reason, log)
    return (log.splitlines() or [""])[-1]


def worker_logs(client, pool):
    return "".join(client.fleet_logs(pool, replica.id) for replica in client.status(pool).replicas)


def version_of(package):
    return f"python -c 'import {package}; print({package}.VERSION)'"
