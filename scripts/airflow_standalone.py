"""Start a real Airflow with the example DAGs, until Ctrl-C."""

import shlex
import time

from examples import ROOT, example_airflow

from warmfleet.home import Home

OPTIONS = {
    "core.dags_are_paused_at_creation": True,  # so that an example on a schedule starts only when asked to
    "core.executor": "LocalExecutor,warm:warmfleet.airflow.WarmfleetExecutor",
    "core.test_connection": "Enabled",
}

if __name__ == "__main__":
    with example_airflow("airflow", port=8080, options=OPTIONS) as airflow:
        home = shlex.quote(str(Home.locate().path))
        print(f"\nLog in at {airflow.url} as admin, with the password {airflow.password()}")
        print(f"The DAGs are in {ROOT / 'dags'}, and the logs in {airflow.home}.")
        print(f"For the command line: WARMFLEET_HOME={home} .venv/bin/warmfleet pool status")
        print("Ctrl-C stops Airflow and takes down every fleet.\n", flush=True)
        while True:
            airflow.check()
            time.sleep(1)
