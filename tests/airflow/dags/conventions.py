import os
import tempfile
from pathlib import Path

from airflow.sdk import DAG, Asset
from scenario_parts import AWAIT_GO, GATED, NOTE_START, PLACE, POOL, SMALL, job

from warmfleet.airflow import JobCancelOperator, JobSensor, PoolJobOperator, warm_pool

ANSWER = f"{AWAIT_GO}; touch $WARMFLEET_OUTPUTS/file; echo 42 > $WARMFLEET_RESULT"


def note_success(context):
    Path(context["dag_run"].conf["folder"], "callback").write_text(context["ti"].task_id)


def move_to_another_machine(context):
    for name in ("HOME", "TMPDIR", "WARMFLEET_HOME"):
        os.environ[name] = tempfile.mkdtemp(dir=context["dag_run"].conf["folder"])
    tempfile.tempdir = None
    os.chdir(os.environ["TMPDIR"])


with DAG("every_mix"):
    job("deferred", ANSWER, on_success_callback=note_success, outlets=[Asset("answer")])
    job("on_worker", ANSWER, deferrable=False)
    job("not_waiting_on_worker", ANSWER, wait_for_completion=False, deferrable=False)
    JobSensor(task_id="sensor", job_id=job("not_waiting", ANSWER, wait_for_completion=False).job_id)
    job("skipped", f"{AWAIT_GO}; exit 99", skip_on_exit_code=99)

with DAG("cancel_mapped"):
    jobs = PoolJobOperator.partial(task_id="job", wait_for_completion=False, **SMALL).expand(run=["sleep 600"] * 2)
    JobCancelOperator(task_id="cancel", job_id=jobs.output["job_id"])

with DAG("secrets"):
    PoolJobOperator.partial(
        task_id="job",
        worker_pool="scenarios",
        job_resources={"cpus": 0.01},
        conn_id="warmfleet_default",
        envs=PLACE,
        secrets={"FROM_VARIABLE": "{{ var.value.plain_name }}", "FROM_CONNECTION": "{{ conn.hub.password }}"},
    ).expand(run=[f'{NOTE_START}; echo "got $FROM_VARIABLE"; {AWAIT_GO}; echo $FROM_CONNECTION | rev > "$FOLDER/seen"'])

with (
    DAG("another_machine", default_args={"pre_execute": move_to_another_machine}),
    warm_pool("pool", POOL, conn_id="elsewhere") as workers,
):
    job("job", GATED, worker_pool=workers)
