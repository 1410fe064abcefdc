"""How long `warmfleet --help` takes, against `airflow --help`."""

import os
import statistics
import subprocess
import sysconfig
import tempfile
import time
from pathlib import Path

from benchmarks.measure import Measure

ROUNDS = 5


def seconds_for_help(program: str, airflow_home: str) -> float:
    command = [Path(sysconfig.get_path("scripts"), program), "--help"]
    started = time.perf_counter()
    subprocess.run(command, env={**os.environ, "AIRFLOW_HOME": airflow_home}, check=True, capture_output=True)
    return time.perf_counter() - started


def run() -> list[Measure]:
    with tempfile.TemporaryDirectory() as home:
        # The first round writes Airflow's configuration and any missing bytecode, and is left out.
        rounds = [[seconds_for_help(program, home) for program in ("warmfleet", "airflow")] for _ in range(ROUNDS + 1)]
    ours, airflow = (statistics.median(times) for times in zip(*rounds[1:], strict=True))
    detail = f"{ours * 1000:.0f} ms against {airflow * 1000:.0f} ms, medians of {ROUNDS}"
    return [Measure("warmfleet --help", ours / airflow, "of the time of airflow --help", detail, at_most=0.1)]
