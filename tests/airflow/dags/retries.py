import os
import signal
from datetime import timedelta

from airflow.sdk import DAG
from scenario_parts import GATED, GIVE_ID, NOTE_START, PLACE, SMALL, job

from warmfleet.airflow import PoolJobOperator

RETRY = {"retries": 1, "retry_delay": timedelta(0)}


class DiesAfterSubmitting(PoolJobOperator):
    def job_submitted(self, context, job):
        if context["ti"].try_number == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        super().job_submitted(context, job)


with DAG("killed_after_submitting"):
    job("job", operator=DiesAfterSubmitting, **RETRY)

with DAG("fails_once"):
    job("job", f'{NOTE_START}; {GIVE_ID}; [ $(wc -l < "$FOLDER/$TASK") -gt 1 ]', **RETRY)

with DAG("five_mapped"):
    PoolJobOperator.partial(task_id="job", envs=PLACE, **SMALL).expand(run=[f"{NOTE_START}; {GIVE_ID}"] * 5)

with DAG("outage"):
    job("job", GATED, conn_id="flaky")

with DAG("wrong_token"):
    job("job", conn_id="wrong_token", **RETRY)
