import importlib.util
import os

from airflow.sdk import DAG, conf, task

with DAG("remote_log"):

    @task(executor="warm", queue="bare")
    def look_around():
        print("said on a bare worker")
        return {
            "has_warmfleet": importlib.util.find_spec("warmfleet") is not None,
            "home": sorted(os.listdir(home)) if os.path.isdir(home := os.path.expanduser("~/airflow")) else [],
            "airflow_home": os.environ.get("AIRFLOW_HOME"),
            "greeting": conf.get("company", "greeting"),
            "macros": importlib.util.find_spec("company") is not None,
        }

    look_around()
