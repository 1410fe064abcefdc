from datetime import timedelta

from airflow.sdk import DAG, ObjectStoragePath, task
from scenario_parts import AWAIT_GO, PLACE, SMALL

from warmfleet.airflow import PoolBatchOperator, WarmfleetHook

NOTE_ITEM = 'echo $WARMFLEET_ITEM >> "$FOLDER/$TASK"'
# Item 2 fails the first two times that it starts.
STUMBLE = '[ $WARMFLEET_ITEM != 2 ] || [ $(grep -c 2 "$FOLDER/$TASK") -gt 2 ] || { echo stumbled; exit 1; }'

with DAG("batch_resumes"):
    PoolBatchOperator(
        task_id="batch",
        items=[1, 2, 3],
        run=f"{NOTE_ITEM}; {STUMBLE}",
        envs=PLACE,
        max_concurrency=1,
        resume_on_clear=True,
        retries=1,
        retry_delay=timedelta(0),
        **SMALL,
    )

with DAG("batch_stopped"):
    script = f"{NOTE_ITEM}; {AWAIT_GO}"
    PoolBatchOperator(task_id="batch", items=range(1000), run=script, envs=PLACE, max_concurrency=2, **SMALL)

with DAG("function_raises"):

    @task.warmfleet(**SMALL)
    def divide(by):
        print("dividing")
        return 1 / by

    divide(0)


def repeat(item):
    return item * 2


@task
def read(mapped, plain):
    return [[item.result for item in WarmfleetHook().results(batch)] for batch in [*mapped, plain]]


with DAG("batches_mapped"):
    word = task(lambda: "{{ pulled }}", task_id="word")()
    each = PoolBatchOperator.partial(task_id="each", function=repeat, **SMALL).expand(items=[[1, 2], [3]])
    mixed = PoolBatchOperator(task_id="mixed", items=[word, "{{"], function=repeat, **SMALL)
    read(each.output, mixed.results)


with DAG("batch_redone"):

    @task.warmfleet(**SMALL)
    def list_items():
        import os
        from pathlib import Path

        Path(os.environ["WARMFLEET_OUTPUTS"], "items.jsonl").write_text("0\n3\n")

    listed = list_items.override(outputs_to=PLACE["FOLDER"])()
    first = PoolBatchOperator(
        task_id="first", items=PLACE["FOLDER"] + "/items.jsonl", run="exit $WARMFLEET_ITEM", max_concurrency=1, **SMALL
    )
    target = ObjectStoragePath(PLACE["FOLDER"] + "/redone.jsonl")
    listed >> first
    PoolBatchOperator(
        task_id="redo", items=first.failed_items, function=repeat, results_to=target, trigger_rule="all_done", **SMALL
    )
