"""The message with which the controller starts a balancer."""

from pydantic import Field

from warmfleet.model.base import Report


class BalancerLaunch(Report):
    """Written to the balancer's standard input, which keeps the token off its command line."""

    controller_url: str
    token: str = Field(repr=False)
    ca_pem: str | None = None
    # Inherited sockets that already listen.
    main_descriptor: int
    preview_descriptor: int
