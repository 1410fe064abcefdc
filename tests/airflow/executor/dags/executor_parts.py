"""What the tasks beside this module share. Each run has a folder through which it talks to its test."""

import os
import subprocess
import time
from pathlib import Path

EDITION = "first"


def folder_of(context):
    return Path(context["dag_run"].conf["folder"])


def note(context, name, number):
    with (folder_of(context) / name).open("a") as file:
        file.write(f"{number}\n")


def hold(**context):
    """Start a daemon, say so, and wait until the test lets the task go on."""
    task_id = context["ti"].task_id
    daemon = subprocess.check_output("setsid sleep 1000 >/dev/null 2>&1 & echo $!", shell=True, text=True)
    note(context, f"{task_id}.daemon", daemon.strip())
    print(f"try {context['ti'].try_number} is holding")
    note(context, task_id, os.getpid())
    wait_for_go(context)


def wait_for_go(context):
    while not (folder_of(context) / "go").exists():
        time.sleep(0.05)


def missed_deadline(**kwargs):
    Path(os.environ["AIRFLOW_HOME"], "missed-deadline").write_text(os.environ["WARMFLEET_JOB_ID"])
