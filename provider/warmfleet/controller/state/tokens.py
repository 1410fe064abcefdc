"""The tokens of agents and balancers."""

from typing import Literal

from warmfleet.store.sealing import Sealer

Part = Literal["agent", "balancer"]


def token_for(sealer: Sealer, part: Part, subject: str) -> str:
    """Return the token of a replica's agent or of a service's balancer.

    It is derived rather than stored, so it is the same after a restart and worth nothing once its subject is gone.
    """
    return f"{part}.{subject}.{sealer.digest(part, subject)}"
