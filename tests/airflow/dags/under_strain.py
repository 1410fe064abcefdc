from datetime import timedelta

from airflow.providers.standard.triggers.temporal import TimeDeltaTrigger
from airflow.sdk import DAG, BaseOperator
from scenario_parts import AWAIT_GO, GATED, PLACE, POOL, SMALL, job

from warmfleet.airflow import PoolJobOperator, PoolUpOperator


class Timer(BaseOperator):
    def execute(self, context):
        self.defer(trigger=TimeDeltaTrigger(timedelta(seconds=5)), method_name="rang")

    def rang(self, context, event):
        return event.timestamp()


with DAG("one_job"):
    job("job", f"echo before; {GATED}; echo after")

with DAG("fails_as_it_defers"):
    # The worker waits two seconds, so these end from just before the deferral until just after it.
    PoolJobOperator.partial(task_id="job", **SMALL).expand(
        run=[f"sleep {1.9 + step / 10:.2f}; printf 'last line of %s' {step}; exit 1" for step in range(20)]
    )

with DAG("flood"):
    job("job", f"sleep 3; seq -f 'line %.0f' 100000; {AWAIT_GO}; seq -f 'line %.0f' 100001 200000")

with DAG("crowd"):
    chatter = 'until [ -e "$FOLDER/go" ]; do if [ -e "$FOLDER/talk" ]; then seq 20000; fi; sleep 0.1; done'
    PoolJobOperator.partial(task_id="job", envs=PLACE, **SMALL).expand(run=[chatter, *["sleep 600"] * 49])

with DAG("timer"):
    Timer(task_id="timer")

with DAG("owns_a_pool"):
    job("job", worker_pool=PoolUpOperator(task_id="up", spec=POOL).handle)
