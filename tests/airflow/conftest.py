import os
import tempfile

import pytest

from tests.support.airflow import Airflow

# Importing Airflow reads its home and writes to it, so this comes before any test module.
_home = tempfile.TemporaryDirectory(prefix="airflow-home-")
os.environ["AIRFLOW_HOME"] = _home.name


@pytest.fixture(scope="session")
def airflow(tmp_path_factory):
    with Airflow(tmp_path_factory.mktemp("airflow")).running() as airflow:
        yield airflow
