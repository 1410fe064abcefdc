"""Run a service's balancer beside its controller, which writes a `BalancerLaunch` to its standard input."""

import sys

from pydantic import ValidationError

from warmfleet.balancer.launch import BalancerLaunch
from warmfleet.balancer.server import run


def main() -> None:
    try:
        launch = BalancerLaunch.model_validate_json(sys.stdin.buffer.read())
    except ValidationError:
        sys.exit("The balancer got no instructions on its standard input. Only a controller starts one.")
    run(launch)


if __name__ == "__main__":
    main()
