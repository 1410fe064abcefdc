"""Run one of a service's balancers in a pod. `backends.kubernetes.balancer_manifests` writes its variables.

The controller and its balancers' image may be of different releases, so these variables must keep their meaning.
"""

import os
import socket

from warmfleet.balancer.launch import BalancerLaunch
from warmfleet.balancer.server import run


def _variable(name: str) -> str:
    return os.environ[f"WARMFLEET_BALANCER_{name}"]


def _bind(port: str) -> int:
    """Return a socket that does not listen yet. It does once there are routes, which tells the pod's probe so."""
    bound = socket.socket(socket.AF_INET6 if ":" in _variable("ADDRESS") else socket.AF_INET)
    bound.bind(("", int(port)))
    return bound.detach()


def main() -> None:
    run(
        BalancerLaunch(
            name=_variable("NAME"),
            controller_url=_variable("CONTROLLER_URL"),
            token=_variable("TOKEN"),
            ca_pem=_variable("CA_PEM") or None,
            main_descriptor=_bind(_variable("PORT")),
            preview_descriptor=_bind(_variable("PREVIEW_PORT")),
            handover_seconds=float(_variable("HANDOVER_SECONDS")),
        )
    )


if __name__ == "__main__":
    main()
