"""What a balancer is started with."""

from pydantic import Field

from warmfleet.model.base import Report


class BalancerLaunch(Report):
    """A process reads this from its standard input, which keeps the token off its command line."""

    controller_url: str
    token: str = Field(repr=False)
    ca_pem: str | None = None
    # Sockets that are already bound.
    main_descriptor: int
    preview_descriptor: int
    # Only for a pod.
    name: str = ""
    handover_seconds: float = 0  # for how long after SIGTERM new connections may still be sent here
