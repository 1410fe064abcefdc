from airflow.sdk import DAG, task
from team_helpers import version_after_go

from warmfleet.airflow import PoolJobOperator, warm_pool

for team in ("search", "billing"):
    with DAG(team), warm_pool("workers", "pool.yaml"):
        PoolJobOperator(
            task_id="wait",
            run="echo for $TEAM only; until [ -e $GO ]; do sleep 0.1; done",
            envs={"TEAM": team, "GO": "{{ dag_run.conf.folder }}/go"},
        )

with DAG("versioned"), warm_pool("workers", "pool.yaml"):
    first = task.warmfleet(version_after_go, task_id="first")("{{ dag_run.conf.folder }}")
    on_a_pool = task.warmfleet(version_after_go, task_id="on_a_pool")("{{ dag_run.conf.folder }}")
    on_the_executor = task(version_after_go, task_id="on_the_executor", executor="warm")("{{ dag_run.conf.folder }}")
    from_the_spec = PoolJobOperator(task_id="from_the_spec", run="cat ~/sky_workdir/version.txt > $WARMFLEET_RESULT")
    first >> [on_a_pool, on_the_executor, from_the_spec]
