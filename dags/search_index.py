"""Index a folder of text in shards on a pool, serve the index from two replicas, query it, and remove both."""

import requests
from airflow.sdk import DAG, Param, task

from warmfleet.airflow import PoolJobOperator, running_service, warm_pool

SHARDS = 4


@task
def choose_corpus(params=None):
    return {"file_mounts": {"corpus": params["input"]} if params["input"] else {}}


@task
def mount_shards(outputs):
    return {"file_mounts": {f"shards/{number}": source for number, source in enumerate(outputs)}}


@task
def query(endpoint, params=None):
    answer = requests.get(f"{endpoint}/search", params={"q": params["query"]}, timeout=60)
    answer.raise_for_status()
    found = answer.json()
    print(f"Best of {found['documents']} documents for {found['query']!r}:")
    for hit in found["hits"]:
        print(f"{hit['score']:7.2f}  {hit['path']}")
    return found


with DAG(
    "search_index",
    doc_md=__doc__,
    params={
        "input": Param(None, type=["null", "string"], description="A folder; by default Python's standard library"),
        "query": Param(None, type=["null", "string"], description="By default, words that occur in the documents"),
    },
    tags=["warmfleet"],
):
    with warm_pool("indexer", spec="specs/indexer.yaml", spec_overrides=choose_corpus()) as workers:
        shards = PoolJobOperator.partial(task_id="index_shard", worker_pool=workers).expand(
            run=[f"python3 index_shard.py {shard} {SHARDS}" for shard in range(SHARDS)]
        )

    index = mount_shards(shards.output["outputs"])

    with running_service("search", spec="specs/search.yaml", spec_overrides=index) as service:
        query(service.endpoint)
