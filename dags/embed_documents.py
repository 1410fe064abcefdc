"""Embed a folder of documents every day, and update a search service only if it still finds the right answers.

A run embeds only the documents that are new or have changed, and starts no worker if there are none.
With no `folder`, the documents are the topics of Python's own `help()`. With one, give `questions` about it too.
The service is shared, so it stays until `warmfleet serve down document-search`.
"""

from datetime import datetime
from itertools import groupby

import pyarrow
import requests
from airflow.sdk import DAG, Param, task
from embedding.corpus import passages, read_documents
from embedding.encoder import Encoder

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


@task.warmfleet(cache=True)
def split(params=None):
    """Cut the documents into passages. Each document is a shard, so a change to one leaves the others cached."""
    found = list(passages(read_documents("documents" if params["folder"] else None)))
    if not found:
        raise ValueError("The folder has no .md, .rst or .txt file with any text")
    return [list(shard) for _, shard in groupby(found, key=lambda passage: passage["document"])]


def embed(shard, model):
    """The table is stored as an Arrow file, and the item's result is a reference to that."""
    return pyarrow.Table.from_pylist([{**passage, "vector": model.encode(passage["text"])} for passage in shard])


@task
def mount_documents(params=None):
    return {"file_mounts": {"documents": params["folder"]} if params["folder"] else {}}


@task
def mount_shards(results):
    return {"file_mounts": {f"shards/{item.index}.arrow": item.result for item in WarmfleetHook().results(results)}}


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
    is_paused_upon_creation=True,  # the first run downloads its libraries and the model
    params={
        "folder": Param(None, type=["null", "string"], description="A folder of .md, .rst and .txt files"),
        "questions": Param(QUESTIONS, type="object", minProperties=1, description="Each with its document's path"),
        "min_recall": Param(0.75, type="number", minimum=0, maximum=1),
    },
    tags=["warmfleet"],
):
    documents = mount_documents()

    with warm_pool("embedder", workers=(0, 2), requirements="embedding/requirements.txt"):
        shards = split.override(spec_overrides=documents)()
        vectors = PoolBatchOperator(
            task_id="embed", items=shards, function=embed, warm={"model": Encoder}, item_retries=1, cache=True
        )

    index = mount_shards(vectors.results)

    with gated_release("document-search", spec="specs/document_search.yaml", spec_overrides=index) as candidate:
        check_relevance(candidate.endpoint)
