"""Run dags/search_index.py under a real Airflow, and print its progress and its hits."""

import argparse
import sys
import time
from pathlib import Path

from examples import example_airflow
from local_airflow import LocalAirflow

SHOWN_STATES = ("running", "deferred", "success", "failed")
OPTIONS = {
    "core.dags_are_paused_at_creation": True,  # another example is on a schedule
    "scheduler.scheduler_idle_sleep_time": 0.3,
    "warmfleet.worker_wait_seconds": 15,  # no other task needs the slot, and a deferral costs several seconds
}


def follow(airflow: LocalAirflow, run: str) -> bool:
    started, shown = time.monotonic(), set()
    while True:
        airflow.check()
        state = airflow.api("GET", run)["state"]
        tasks = airflow.api("GET", f"{run}/taskInstances", params={"order_by": "start_date"})["task_instances"]
        for task in tasks:
            name = task["task_id"] + (f"[{task['map_index']}]" if task["map_index"] >= 0 else "")
            if task["state"] in SHOWN_STATES and (name, task["state"]) not in shown:
                shown.add((name, task["state"]))
                print(f"{time.monotonic() - started:5.0f} s  {name:16} {task['state']}", flush=True)
                if task["state"] == "failed":
                    show_error(airflow, f"{run}/taskInstances/{task['task_id']}/logs/{task['try_number']}", task)
        if state in ("success", "failed"):
            return all(task["state"] == "success" for task in tasks)
        time.sleep(0.5)


def show_error(airflow: LocalAirflow, log: str, task: dict[str, object]) -> None:
    records = airflow.api("GET", log, params={"map_index": task["map_index"]}, headers={"Accept": "application/json"})
    for record in records["content"]:
        for error in record.get("error_detail") or []:
            print(error["exc_value"], file=sys.stderr)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("input", nargs="?", help="a folder of text; by default the sources of Python's library")
    parser.add_argument("--query", help="what to search for; by default a word that the documents use a lot")
    arguments = parser.parse_args()
    folder = Path(arguments.input).expanduser().resolve() if arguments.input else None
    if folder and not folder.is_dir():
        parser.error(f"{arguments.input} is not a folder")
    if folder and not any(path.is_file() for path in folder.rglob("*")):
        parser.error(f"{arguments.input} holds no files")
    query = arguments.query or (None if folder else "parse json string")

    with example_airflow("demo", options=OPTIONS, fresh=True) as airflow:
        print(f"Indexing {folder or 'the standard library'} on a pool, then serving the index:", flush=True)
        run = airflow.trigger("search_index", {"input": folder and str(folder), "query": query})
        airflow.api("PATCH", "/dags/search_index", json={"is_paused": False})
        if not follow(airflow, run):
            print(f"The run failed. Its logs are in {airflow.home / 'logs'}.", file=sys.stderr)
            return 1
        entry = f"{run}/taskInstances/query/xcomEntries/return_value"
        found = airflow.api("GET", entry, params={"stringify": False})["value"]
        print(f"\nBest of {found['documents']} documents for {found['query']!r}:")
        for hit in found["hits"]:
            print(f"{hit['score']:7.2f}  {hit['path']}")
        print("" if found["hits"] else "    none of them holds these words\n")
    return 0


if __name__ == "__main__":
    sys.exit(main())
