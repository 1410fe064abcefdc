"""Renews, from a thread of the scheduler, the leases that keep pools awake for the runs that are due."""

import logging
import threading
import time
from datetime import datetime, timezone

from warmfleet.airflow.deployment.database import deployment_name
from warmfleet.airflow.deployment.team_names import with_team
from warmfleet.airflow.deployment.teams import team_of_dag
from warmfleet.airflow.prewarm.schedules import DuePool, Schedules
from warmfleet.airflow.team_hooks import hook_for
from warmfleet.client import NotRunningError
from warmfleet.model.errors import WarmfleetError

_CHECK_SECONDS = 5
# Long enough to outlast a few slow checks, and a short restart of the scheduler.
_LEASE_SECONDS = 30
_REQUEST_SECONDS = 5

logger = logging.getLogger(__name__)


def start_waking() -> None:
    """Start the thread. With several schedulers each has one, and they ask for the same leases."""
    threading.Thread(target=_keep_waking, name="warmfleet-prewarm", daemon=True).start()


def _keep_waking() -> None:
    schedules = Schedules()
    while True:
        time.sleep(_CHECK_SECONDS)
        try:
            now = datetime.now(timezone.utc)
            due = [
                pool._replace(conn_id=with_team(pool.conn_id, team_of_dag(pool.dag_id)))
                for pool in schedules.due_pools(now)
            ]
            for conn_id in {pool.conn_id for pool in due}:
                _renew_leases(conn_id, [pool for pool in due if pool.conn_id == conn_id], now)
        except Exception:
            logger.exception("Warmfleet could not find out which pools to prewarm, and will try again")


def _renew_leases(conn_id: str | None, pools: list[DuePool], now: datetime) -> None:
    deployment = deployment_name()
    try:
        with hook_for(conn_id).impatient_client(_REQUEST_SECONDS) as client:
            for pool in pools:
                # The DAG's run creates a pool that does not exist.
                if (fleet := client.find(pool.name)) and fleet.kind == "pool" and fleet.owner is None:
                    run_at, begun = pool.run_at.timestamp(), pool.run_at <= now
                    client.prewarm(fleet, _LEASE_SECONDS, deployment, pool.dag_id, run_at, begun=begun)
    except NotRunningError:
        return
    except WarmfleetError as error:
        logger.warning("Warmfleet could not prewarm %s: %s", ", ".join(repr(pool.name) for pool in pools), error)
