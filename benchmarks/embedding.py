"""dags/embed_documents.py under a real scheduler: with nothing cached, again, and with and without `warm`."""

import tempfile
from pathlib import Path
from typing import NamedTuple

from benchmarks.fan_out import DEFAULT_TIMING, run_seconds
from benchmarks.measure import Measure
from tests.support.airflow import ROOT, Airflow
from tests.support.waiting import wait_until

ON_DEMAND = {'schedule="@daily"': "schedule=None", "is_paused_upon_creation=True": "is_paused_upon_creation=False"}
WITHOUT_CACHE = {", cache=True": ""}  # on the batch
# The process and its imports stay even so. Only the model is loaded again for each shard.
WITHOUT_WARM = {'warm={"model": Encoder},': "", "def embed(shard, model):": "def embed(shard):\n    model = Encoder()"}


class Timing(NamedTuple):
    run: float
    batch: float
    shards: int


def run() -> list[Measure]:
    # The controller's state folder is new, and so are the environments and the caches in it.
    with tempfile.TemporaryDirectory() as temporary:
        airflow = Airflow(Path(temporary), dags=(ROOT / "dags",), options=DEFAULT_TIMING)
        for dag_id, changes in (("daily", {}), ("warm", WITHOUT_CACHE), ("cold", WITHOUT_CACHE | WITHOUT_WARM)):
            text = _edited({**ON_DEMAND, **changes, '"embed_documents"': f'"{dag_id}"'})
            (airflow.folder / "dags" / f"{dag_id}.py").write_text(text)
        with airflow.running():
            first, second, warm, cold = (_time(airflow, dag_id) for dag_id in ("daily", "daily", "warm", "cold"))
    return [
        Measure(
            "the second run of embed_documents against the first, which has nothing cached",
            second.run / first.run,
            "times as long",
            f"{second.run:.0f} s against {first.run:.0f} s, of which {second.batch:.0f} s and {first.batch:.0f} s "
            "are the batch; one run each",
            at_most=1 / 3,
        ),
        Measure(
            f"embedding {warm.shards} shards of passages with `warm` against without",
            cold.batch / warm.batch,
            "times as fast",
            f"{warm.batch:.1f} s against {cold.batch:.1f} s for the batch; {warm.run:.0f} s against "
            f"{cold.run:.0f} s for the whole DAG run; one run each, both with the environment and the model on disk",
        ),
    ]


def _edited(changes: dict[str, str]) -> str:
    text = (ROOT / "dags/embed_documents.py").read_text()
    for old, new in changes.items():
        if text.count(old) != 1:
            raise RuntimeError(f"dags/embed_documents.py no longer has one {old!r}")
        text = text.replace(old, new)
    return text


def _time(airflow: Airflow, dag_id: str) -> Timing:
    dag_run = airflow.run(dag_id)
    wait_until(lambda: dag_run.state in ("success", "failed"), 1800, "the example to end")
    (batch,) = dag_run.wait().jobs("embed")
    airflow.client.down("document-search")  # or the next run would find nothing to release
    return Timing(run_seconds(dag_run), batch["ended_at"] - batch["started_at"], batch["batch"]["total"])
