"""What a balancer reads from its standard input, which keeps its token off the command line."""

from pydantic import Field

from warmfleet.model.base import Report


class Launch(Report):
    controller_url: str
    token: str = Field(repr=False)
    ca_pem: str | None = None
    # Inherited sockets that already listen.
    main_descriptor: int
    preview_descriptor: int
