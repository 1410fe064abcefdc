"""dags/embed_documents.py under a real scheduler, as it is and without `warm`. It downloads the model."""

import tempfile
from pathlib import Path

from benchmarks.fan_out import DEFAULT_TIMING, run_seconds
from benchmarks.measure import Measure
from tests.support.airflow import ROOT, Airflow
from tests.support.waiting import wait_until

ON_DEMAND = {'schedule="@daily"': "schedule=None", "is_paused_upon_creation=True": "is_paused_upon_creation=False"}
# The process and its imports stay even so. Only the model is loaded again for each chunk.
WITHOUT_WARM = {
    'warm={"model": load_model},': "",
    "def embed(passages, model):": "def embed(passages):\n    from encoder import Encoder\n    model = Encoder()",
}


def run() -> list[Measure]:
    with tempfile.TemporaryDirectory() as temporary:
        airflow = Airflow(Path(temporary), dags=(ROOT / "dags",), options=DEFAULT_TIMING)
        for dag_id, changes in (("warm", {}), ("cold", WITHOUT_WARM)):
            text = _edited({**ON_DEMAND, **changes, '"embed_documents"': f'"{dag_id}"'})
            (airflow.folder / "dags" / f"{dag_id}.py").write_text(text)
        with airflow.running():
            (warm, warm_run, passages), (cold, cold_run, _) = _time(airflow, "warm"), _time(airflow, "cold")
    return [
        Measure(
            f"embedding {passages} passages with `warm` against without",
            cold / warm,
            "times as fast",
            f"{warm:.1f} s against {cold:.1f} s for the batch; {warm_run:.0f} s against {cold_run:.0f} s for the whole "
            "DAG run, which also installs the libraries and the model for the pool and for the service; one run each",
        )
    ]


def _edited(changes: dict[str, str]) -> str:
    text = (ROOT / "dags/embed_documents.py").read_text()
    for old, new in changes.items():
        if text.count(old) != 1:
            raise RuntimeError(f"dags/embed_documents.py no longer has one {old!r}")
        text = text.replace(old, new)
    return text


def _time(airflow: Airflow, dag_id: str) -> tuple[float, float, int]:
    dag_run = airflow.run(dag_id)
    wait_until(lambda: dag_run.state in ("success", "failed"), 1800, "the example to end")
    (batch,) = dag_run.wait().jobs("embed")
    airflow.client.down("document-search")  # or the next run would find nothing to release
    return batch["ended_at"] - batch["started_at"], run_seconds(dag_run), batch["batch"]["total"]
