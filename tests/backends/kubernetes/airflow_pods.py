"""Gives Airflow to pods on .ci/kube-node, which has no network and whose image has only Python 3.11.

This machine's packages and libraries are mounted read-only, in place of an image that has them.
"""

from pathlib import Path
from urllib.parse import urlsplit

# Pods must reach the API server. Under .ci/kube-node, every interface is in the cluster's private network.
OPTIONS = {"api.host": "0.0.0.0"}


def pod_config(packages, folder):
    """Return a `pod_config` whose Python has all that is in `packages` but Warmfleet. It keeps links in `folder`."""
    links = folder / "pod-packages"
    links.mkdir()
    for package in packages.iterdir():
        if "warmfleet" not in package.name:
            (links / package.name).symlink_to(f"/packages/{package.name}")
    libraries = next(Path("/usr/lib").glob("*-linux-gnu"))
    places = {
        "packages": (packages, "/packages"),
        "links": (links, "/usr/local/lib/python3.11/dist-packages"),
        "libraries": (libraries, str(libraries)),
    }
    volumes = [{"name": name, "hostPath": {"path": str(source)}} for name, (source, _) in places.items()]
    mounts = [{"name": name, "mountPath": target, "readOnly": True} for name, (_, target) in places.items()]
    return {"spec": {"containers": [{"volumeMounts": mounts}], "volumes": volumes}}


def envs(airflow, cluster):
    """Return the one variable that a pod needs, since the scheduler's own address for the API is on loopback."""
    url = f"http://{cluster.host}:{urlsplit(airflow.url).port}/execution/"
    return {"AIRFLOW__CORE__EXECUTION_API_SERVER_URL": url}
