"""What the scenarios share. A run's `folder` is where its jobs note their starts, and wait for a file named `go`."""

from warmfleet.airflow import PoolJobOperator

# So that many jobs fit on the two workers of the tests' pool.
SMALL = {"worker_pool": "scenarios", "job_resources": {"cpus": 0.01}}
PLACE = {
    "FOLDER": "{{ dag_run.conf.folder }}",
    "TASK": "{{ ti.task_id }}{{ '' if ti.map_index < 0 else ti.map_index }}",
}
NOTE_START = 'echo $WARMFLEET_JOB_ID >> "$FOLDER/$TASK"'
AWAIT_GO = 'until [ -e "$FOLDER/go" ]; do sleep 0.5; done'
GIVE_ID = "echo $WARMFLEET_JOB_ID > $WARMFLEET_RESULT"
GATED = f"{NOTE_START}; {AWAIT_GO}; {GIVE_ID}"
POOL = {"pool": {"workers": 1}}
SERVICE = {"run": 'exec python3 -m http.server --bind 127.0.0.1 "$WARMFLEET_PORT"', "service": {"ports": 8080}}


def job(task_id, run=GATED, operator=PoolJobOperator, **arguments):
    return operator(task_id=task_id, run=run, **{**SMALL, "envs": PLACE, **arguments})
