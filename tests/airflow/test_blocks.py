import copy

import pytest
from airflow.providers.standard.operators.bash import BashOperator
from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import DAG, Label, TaskGroup, TriggerRule, chain, task, task_group
from airflow.serialization.serialized_objects import DagSerialization

from warmfleet.airflow import (
    PoolJobOperator,
    WorkerAcquireOperator,
    WorkerReleaseOperator,
    gated_release,
    running_service,
    warm_pool,
)


@task
def use(value=None):
    return value


def empty(task_id, **arguments):
    return EmptyOperator(task_id=task_id, **arguments)


def job(task_id, workers, **arguments):
    return PoolJobOperator(task_id=task_id, worker_pool=workers, run="true", **arguments)


def edges(dag):
    """As the scheduler sees them, after all that Airflow does with a parsed file."""
    dag.validate()
    dag.check_cycle()
    dag.resolve_template_files()
    dag.validate()
    dag.check_cycle()
    stored = DagSerialization.from_dict(DagSerialization.to_dict(dag))
    assert stored.task_group.topological_sort()
    return {f"{each.task_id}>{later}" for each in stored.tasks for later in each.downstream_task_ids}


def expect(text):
    return set(text.split())


def test_work_comes_between_a_setup_and_a_teardown():
    with DAG("d") as dag, warm_pool("p", spec="p.yaml") as workers:
        job("a", workers) >> job("b", workers)
        empty("c")

    assert edges(dag) == expect("p_up>a a>b b>p_down p_up>c c>p_down p_up>p_down")
    assert workers.up.is_setup
    assert workers.down.is_teardown
    assert not workers.down.on_failure_fail_dagrun


def test_mapped_tasks_come_before_the_teardown():
    with DAG("d") as dag, warm_pool("p", spec="p.yaml") as workers:
        PoolJobOperator.partial(task_id="many", worker_pool=workers).expand(run=["a", "b"])
        PoolJobOperator.partial(task_id="each").expand_kwargs([{"worker_pool": workers, "run": "a"}])

    assert edges(dag) == expect("p_up>many many>p_down p_up>each each>p_down p_up>p_down")


def test_arrows_lead_to_the_setup_and_from_the_work():
    with DAG("d") as dag:
        first, last = empty("first"), empty("last")
        with warm_pool("p", spec="p.yaml") as workers:
            job("a", workers)
        with running_service("s", spec="s.yaml") as service:
            use(service.endpoint)
        first >> workers >> service >> last

    own = expect("p_up>a a>p_down p_up>p_down s_up>use use>s_down s_up>s_down")
    assert edges(dag) == own | expect("first>p_up a>s_up use>last")


@pytest.mark.parametrize(
    "connect",
    [
        lambda x, block, y: [x] >> block >> [y],
        lambda x, block, y: y << block << x,
        lambda x, block, y: chain(x, block, y),
        lambda x, block, y: x >> Label("before") >> block >> Label("after") >> y,
    ],
)
@pytest.mark.parametrize("inside", [False, True])
def test_every_spelling_of_an_arrow(connect, inside):
    with DAG("d") as dag:
        x, y = empty("x"), empty("y")
        with warm_pool("p", spec="p.yaml") as workers:
            if inside:
                connect(x, workers, y)
            job("a", workers)
        if not inside:
            connect(x, workers, y)

    assert edges(dag) == expect("x>p_up p_up>a a>p_down p_up>p_down a>y")


def test_an_empty_block_leads_on_from_its_setup():
    with DAG("d") as dag:
        with running_service("s", spec="s.yaml") as service:
            pass
        service >> use(service.endpoint)

    assert edges(dag) == expect("s_up>use use>s_down s_up>s_down")


def test_nested_blocks_and_the_tasks_after_them():
    with DAG("d") as dag, warm_pool("p", spec="p.yaml") as workers:
        with running_service("s", spec="s.yaml") as service:
            job("a", workers, envs={"URL": service.endpoint})
        job("b", workers)

    inner = expect("s_up>a a>s_down s_up>s_down")
    assert edges(dag) == inner | expect("p_up>s_up a>p_down s_down>p_down p_up>b b>p_down p_up>p_down")


def test_a_use_outside_the_block_comes_before_the_teardown():
    with DAG("d") as dag:
        with warm_pool("p", spec="p.yaml") as workers:
            pass
        with running_service("s", spec="s.yaml") as service:
            pass
        job("a", workers)
        PoolJobOperator.partial(task_id="many", worker_pool=workers).expand(run=["a"])
        BashOperator(task_id="text", bash_command=f"curl {service.endpoint}/health")

    used = expect("p_up>a a>p_down p_up>many many>p_down s_up>text text>s_down")
    assert edges(dag) == used | expect("p_up>p_down s_up>s_down")


def test_the_setups_own_xcom_can_be_used_after_the_teardown():
    with DAG("d") as dag:
        with running_service("s", spec="s.yaml") as service:
            pass
        service.down >> BashOperator(task_id="gone", bash_command=f"! curl {service.up.endpoint}")

    assert edges(dag) == expect("s_up>s_down s_down>gone")


@pytest.mark.parametrize("rule", [rule for rule in TriggerRule if rule != TriggerRule.ALL_DONE_SETUP_SUCCESS])
def test_any_trigger_rule_sees_only_the_upstream_tasks_that_the_author_gave_it(rule):
    with DAG("d") as dag, warm_pool("p", spec="p.yaml") as workers:
        job("a", workers) >> job("b", workers, trigger_rule=rule)

    assert edges(dag) == expect("p_up>a a>b b>p_down p_up>p_down")


def test_a_first_task_with_another_rule_still_waits_for_the_setup():
    with DAG("d") as dag, warm_pool("p", spec="p.yaml") as workers:
        job("a", workers, trigger_rule="all_done")

    assert edges(dag) == expect("p_up>p_ready p_ready>a a>p_down p_ready>p_down p_up>p_down")


def test_the_setup_never_counts_as_the_one_success():
    with DAG("d") as dag:
        x = empty("x")
        with warm_pool("p", spec="p.yaml") as workers:
            a = job("a", workers)
            x >> job("inside", workers, trigger_rule="one_success")
        a >> job("outside", workers, trigger_rule="all_failed")

    assert {"p_up>x", "inside>p_down", "outside>p_down"} <= edges(dag)
    assert dag.get_task("inside").upstream_task_ids == {"x"}
    assert dag.get_task("outside").upstream_task_ids == {"a"}


def test_a_reserved_workers_jobs_come_before_its_pools_teardown():
    with DAG("d") as dag:
        with warm_pool("p", spec="p.yaml") as workers:
            worker = WorkerAcquireOperator(task_id="get", worker_pool=workers)
        job("a", worker.handle) >> WorkerReleaseOperator(task_id="free", worker=worker.handle)

    assert expect("get>a a>free a>p_down free>p_down") <= edges(dag)


def test_a_release_is_promoted_only_after_every_test():
    with DAG("d") as dag:
        with gated_release("s", spec="s.yaml") as candidate:
            test = use(candidate.endpoint)
            test >> empty("report", trigger_rule="all_done")
            test >> empty("alert", trigger_rule="one_failed")
        candidate >> empty("after")

    assert expect("s_up>use s_promote>s_down s_promote>after") <= edges(dag)
    assert candidate.promote.upstream_task_ids == {"s_up", "use", "report"}
    assert candidate.promote.trigger_rule == "all_success"
    assert candidate.endpoint.key == "preview_endpoint"


def test_a_use_outside_a_release_is_a_test_too_unless_it_is_put_after_it():
    with DAG("d") as dag:
        with gated_release("s", spec="s.yaml") as candidate:
            pass
        use(candidate.endpoint)
        candidate >> use.override(task_id="announce")(candidate.version)

    assert expect("use>s_promote s_promote>announce") <= edges(dag)


def test_blocks_in_task_groups_and_mapped_groups():
    @task_group
    def per_item(item):
        with warm_pool("p", spec="p.yaml") as workers:
            job("a", workers, envs={"ITEM": item}, trigger_rule="none_failed")

    with DAG("d") as dag:
        with TaskGroup("g"), warm_pool("p", spec="p.yaml") as workers:
            job("a", workers)
        per_item.expand(item=[1, 2])

    assert expect("g.p_up>g.a g.a>g.p_down per_item.p_ready>per_item.a per_item.a>per_item.p_down") <= edges(dag)


def test_any_name_gives_distinct_task_ids():
    with DAG("d") as dag:
        for name in ("p", "p", "my pool/{{ ds }}", "{{ params.name }}"):
            warm_pool(name, spec="p.yaml")
        warm_pool("p", spec="p.yaml", task_id="mine")

    assert {each.task_id for each in dag.tasks if each.is_setup} == expect("p_up p_2_up my_pool_up fleet_up mine_up")


def test_a_dag_with_a_block_can_be_copied():
    with DAG("d") as dag, warm_pool("p", spec="p.yaml") as workers:
        job("a", workers)

    assert edges(copy.deepcopy(dag)) == edges(dag)
    assert set(dag.partial_subset("a").task_ids) == {"p_up", "a", "p_down"}


def test_a_block_outside_a_dag_says_so():
    with pytest.raises(ValueError, match="needs a DAG"):
        warm_pool("p", spec="p.yaml")
