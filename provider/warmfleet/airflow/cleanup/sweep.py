"""The periodic comparison of what DAG runs own on a controller with the runs in Airflow's database."""

import logging

from warmfleet.airflow.cleanup.states import run_is_over
from warmfleet.client import Client

logger = logging.getLogger(__name__)


def sweep(client: Client, deployment: str) -> None:
    """Remove what is owned by every run that has ended or was deleted, and keep the fleets of the others alive."""
    live = set()
    for owner in client.owners(deployment):
        if run_is_over(owner.dag_id, owner.run_id):
            logger.info("Warmfleet is removing what the %s has left", owner)
            client.end_owner(owner, "Its DAG run has ended.")
        else:
            live.add(owner.key)
    # A run may wait for days on a person or on a sensor, with no task of ours to renew its fleets' default lifetime.
    if live and (fleets := [each for each in client.fleets() if each.owner and each.owner.key in live]):
        client.keepalive(fleets=fleets)
