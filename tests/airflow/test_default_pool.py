"""Inside a `warm_pool` block a task needs no `worker_pool`, and the block needs no spec."""

from types import SimpleNamespace

import pytest
from airflow.sdk import DAG, TaskGroup, task
from airflow.serialization.serialized_objects import DagSerialization

from tests.airflow.test_blocks import edges, expect
from tests.support.controller import unique_name
from warmfleet.airflow import PoolBatchOperator, PoolJobOperator, PoolUpOperator, WorkerAcquireOperator, warm_pool


def echo(value=None):
    return value


def pool_of(dag, task_id):
    """The name of the pool that a task would use when it runs."""
    operator = dag.get_task(task_id)
    if operator.is_mapped:
        context = {"ti": SimpleNamespace(map_index=0), "dag": dag}
        operator = operator.unmap(operator._expand_mapped_kwargs(context)[0])
    pool = operator.worker_pool
    return pool if isinstance(pool, str) else pool.operator.name


def add_one_of_each(suffix=""):
    function = task.warmfleet(echo)
    PoolJobOperator(task_id=f"job{suffix}", run="true")
    PoolJobOperator.partial(task_id=f"jobs{suffix}").expand(run=["true"])
    PoolBatchOperator(task_id=f"batch{suffix}", items=[1], function=echo)
    WorkerAcquireOperator(task_id=f"worker{suffix}")
    function.override(task_id=f"call{suffix}")()
    function.override(task_id=f"calls{suffix}").expand(value=[1])
    function.override(task_id=f"dicts{suffix}").expand_kwargs([{"value": 1}])
    return [name + suffix for name in ("job", "jobs", "batch", "worker", "call", "calls", "dicts")]


def test_every_kind_of_task_takes_the_innermost_block():
    with DAG("d") as dag, warm_pool("outer"):
        before = add_one_of_each("_before")
        with warm_pool("inner"):
            inside = add_one_of_each()
        after = add_one_of_each("_after")

    assert {pool_of(dag, each) for each in inside} == {"inner"}
    assert {pool_of(dag, each) for each in before + after} == {"outer"}
    assert expect("inner_up>calls calls>inner_down inner_up>jobs jobs>inner_down") <= edges(dag)


def test_a_pool_that_is_named_mapped_over_or_in_default_args_comes_first():
    with DAG("d") as dag, warm_pool("block"):
        PoolJobOperator(task_id="named", worker_pool="other", run="true")
        PoolJobOperator.partial(task_id="mapped").expand_kwargs([{"worker_pool": "other", "run": "true"}])
        task.warmfleet(echo, worker_pool="other")()
        with TaskGroup("group", prefix_group_id=False, default_args={"worker_pool": "other"}):
            defaulted = add_one_of_each()

    assert {pool_of(dag, each) for each in ("named", "mapped", "echo", *defaulted)} == {"other"}


def test_a_function_takes_the_block_around_its_call_or_else_the_block_around_its_definition():
    with DAG("d") as dag:
        with warm_pool("home"):
            function = task.warmfleet(echo)
        with warm_pool("away"):
            function.override(task_id="visit")()
        function.override(task_id="plain")()
        function.override(task_id="mapped").expand(value=[1])

    assert [pool_of(dag, each) for each in ("visit", "plain", "mapped")] == ["away", "home", "home"]
    assert expect("home_up>plain plain>home_down home_up>mapped mapped>home_down") <= edges(dag)
    with DAG("another"), pytest.raises(TypeError, match="has no pool"):
        function()


@pytest.mark.parametrize(
    "add",
    [
        lambda: PoolJobOperator(task_id="echo", run="true"),
        lambda: task.warmfleet(echo)(),
        lambda: task.warmfleet(echo).expand(value=[1]),
    ],
)
def test_a_task_outside_every_block_is_refused_even_after_a_block_that_failed(add):
    with DAG("d"):
        with pytest.raises(KeyError), warm_pool("p"):
            raise KeyError
        with pytest.raises(TypeError, match=r"'echo' has no pool.*`worker_pool`.*warm_pool"):
            add()


def test_each_parse_stores_the_same_dag():
    def stored():
        with DAG("d") as dag, warm_pool("p", workers=(0, 2)):
            add_one_of_each()
        return DagSerialization.to_dict(dag)

    assert stored() == stored()


@pytest.mark.parametrize(
    ("arguments", "size"),
    [
        ({}, (1, 1)),
        ({"workers": 0}, (0, 0)),
        ({"spec": {"setup": "true"}}, (1, 1)),
        ({"workers": (0, "{{ most }}")}, (0, 3)),
        ({"workers": (0, 2), "spec": {"setup": "true"}}, (0, 2)),
        ({"workers": 0, "spec": {"pool": {"min_workers": 1, "max_workers": 5}}}, (0, 0)),
    ],
)
def test_workers_sets_the_size_of_the_pool(arguments, size):
    operator = PoolUpOperator(task_id="up", **arguments)
    operator.render_template_fields({"most": 3})
    section = operator.load_spec("pool").pool

    assert (section.min_replicas, section.max_replicas) == size


def test_a_block_with_no_spec_runs_its_tasks(run, client):
    with DAG("d"), warm_pool(unique_name("bare"), workers=2) as pool:
        call = task.warmfleet(echo)(7).operator

    handle = run(pool.up)

    assert len(client.status(handle).replicas) == 2
    assert run(call) == 7
    run(pool.down)
