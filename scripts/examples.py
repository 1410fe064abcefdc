"""Airflow with the example DAGs and an embedded controller, with all state under .state/ in the checkout."""

import contextlib
import fcntl
import json
import os
import shutil
import signal
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

from local_airflow import AirflowError, LocalAirflow
from sample_shop import create_shop, last_weeks_orders

from warmfleet.client import Client, embedded
from warmfleet.home import Home

ROOT = Path(__file__).resolve().parents[1]
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@contextlib.contextmanager
def example_airflow(
    name: str, options: Mapping[str, object], port: int = 0, fresh: bool = False
) -> Iterator[LocalAirflow]:
    """On leaving, by any route, stop Airflow, take down every fleet and stop the controller.

    :param fresh: forget earlier runs, one of which would go on if it was interrupted
    """
    state = ROOT / ".state" / name
    state.mkdir(parents=True, exist_ok=True)
    with (state / "lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            sys.exit(f"Another `make {name}` is running in this checkout. Stop it first.")
        for variable in ("WARMFLEET_URL", "WARMFLEET_TOKEN"):
            os.environ.pop(variable, None)
        os.environ["WARMFLEET_HOME"] = str(state / "warmfleet")
        env = {variable: value for variable, value in os.environ.items() if variable.startswith("WARMFLEET_")}
        env["AIRFLOW_CONN_SHOP"] = json.dumps(create_shop(state / "shop.db", last_weeks_orders()))
        if fresh:
            shutil.rmtree(state / "airflow", ignore_errors=True)
        airflow = LocalAirflow(state / "airflow", ROOT / "dags", port, options, env)
        for number in _STOP_SIGNALS:
            signal.signal(number, signal.default_int_handler)
        try:
            print("Starting Airflow, which takes about half a minute ...", flush=True)
            airflow.start()
            yield airflow
        except AirflowError as error:
            sys.exit(str(error))
        except KeyboardInterrupt:
            sys.exit(130)
        finally:
            for number in _STOP_SIGNALS:
                signal.signal(number, lambda *_: None)
            with contextlib.suppress(OSError):  # the terminal may be gone
                print("Stopping Airflow and Warmfleet ...", flush=True)
            airflow.stop()
            _stop_warmfleet()


def _stop_warmfleet() -> None:
    home = Home.locate()
    if home.address.exists():
        try:
            with Client() as client:
                client.down(pattern="*", cancel_jobs=True, timeout=300)
        finally:
            embedded.stop(home)
