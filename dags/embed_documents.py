"""Embed a folder of documents every day, and update a search service only if it still finds the right answers.

With no `folder`, the documents are the topics of Python's own `help()`. With one, give `questions` about it too.
The service is shared, so it stays until `warmfleet serve down document-search`.
"""

from datetime import datetime

import requests
from airflow.sdk import DAG, Param, task

from warmfleet.airflow import PoolBatchOperator, WarmfleetHook, gated_release, warm_pool

# Model-labelled: a language model wrote each question, and chose the topic that answers it.
QUESTIONS = {
    "How do I step through my program and set breakpoints?": "debugger",
    "How do I leave a loop early?": "break",
    "How can I catch an error and always run some cleanup code?": "try",
    "How do I write a small anonymous function?": "lambda",
    "How do I convert text to upper case?": "string-methods",
    "How do I load a module from a package?": "import",
    "Which values count as false in a condition?": "truth",
    "How do I pad a number to a fixed width when printing it?": "formatstrings",
    "Which operator binds most tightly?": "operator-summary",
    "How do I check a condition only while debugging?": "assert",
    "Which statement does nothing, as a placeholder?": "pass",
    "How do I get the keys and values of a dictionary?": "typesmapping",
}


def load_model():
    from encoder import Encoder

    return Encoder()


def embed(passages, model):
    """Vectors are large, so they go into the job's outputs, and the result only says where they are."""
    import json
    import os
    from pathlib import Path

    import numpy

    outputs = Path(os.environ["WARMFLEET_OUTPUTS"])
    numpy.save(outputs / "vectors.npy", [model.encode(passage["text"]) for passage in passages])
    (outputs / "passages.json").write_text(json.dumps(passages))
    return f"job://{os.environ['WARMFLEET_JOB_ID']}"


@task
def mount_documents(params=None):
    return {"file_mounts": {"documents": params["folder"]} if params["folder"] else {}}


@task
def mount_shards(results):
    shards = dict.fromkeys(item.result for item in WarmfleetHook().results(results))
    return {"file_mounts": {f"shards/{number}": source for number, source in enumerate(shards)}}


@task
def check_relevance(endpoint, params=None):
    found = 0
    for question, expected in params["questions"].items():
        answer = requests.get(f"{endpoint}/search", params={"q": question}, timeout=60)
        answer.raise_for_status()
        best = [hit["document"] for hit in answer.json()["hits"][:3]]
        found += expected in best
        print(f"{'found ' if expected in best else 'MISSED'} {expected!r} in {best} for: {question}")
    recall = found / len(params["questions"])
    if recall < params["min_recall"]:
        raise ValueError(f"Only {recall:.0%} of the questions have their answer among the first three hits")
    return recall


with DAG(
    "embed_documents",
    doc_md=__doc__,
    schedule="@daily",
    start_date=datetime(2025, 1, 1),
    catchup=False,
    max_active_runs=1,
    is_paused_upon_creation=True,  # a run downloads its libraries and the model
    params={
        "folder": Param(None, type=["null", "string"], description="A folder of .md, .rst and .txt files"),
        "questions": Param(QUESTIONS, type="object", minProperties=1, description="Each with its document's path"),
        "min_recall": Param(0.75, type="number", minimum=0, maximum=1),
    },
    tags=["warmfleet"],
):
    documents = mount_documents()

    with warm_pool("embedder", spec="specs/embedder.yaml") as workers:

        @task.warmfleet(worker_pool=workers, spec_overrides=documents)
        def split(params=None):
            import json
            import os

            from corpus import passages, read_documents

            texts = read_documents("documents" if params["folder"] else None)
            lines = [json.dumps(passage) + "\n" for passage in passages(texts)]
            if not lines:
                raise ValueError("The folder has no .md, .rst or .txt file with any text")
            with open(f"{os.environ['WARMFLEET_OUTPUTS']}/passages.jsonl", "w") as file:
                file.writelines(lines)
            return len(lines)

        vectors = PoolBatchOperator(
            task_id="embed",
            worker_pool=workers,
            items=split()["outputs"],
            function=embed,
            warm={"model": load_model},
            chunk_size=16,
            item_retries=1,
        )

    index = mount_shards(vectors.results)

    with gated_release("document-search", spec="specs/document_search.yaml", spec_overrides=index) as candidate:
        check_relevance(candidate.endpoint)
