"""What a job gets of Airflow: the plain values of the context, connections and variables."""

import json
import sys

import pytest
from airflow.sdk import DAG, Asset, get_current_context, task
from airflow.sdk.exceptions import AirflowFailException

from tests.airflow.test_function_tasks import called, log  # noqa: F401
from tests.support.airflow import PATIENCE, Run
from tests.support.waiting import wait_until
from warmfleet.airflow import OneOffJobOperator, PoolBatchOperator, PoolJobOperator, WarmfleetHook
from warmfleet.airflow.functions.context import refuse_live_objects
from warmfleet.model.errors import InvalidInputError

PASSWORD, TOKEN = "p@ss/word-42", "token-in-the-extra"
WAREHOUSE = {"conn_type": "postgres", "host": "db", "password": PASSWORD, "extra": {"api_key": TOKEN, "zone": "west"}}


@pytest.fixture
def warehouse(monkeypatch):
    monkeypatch.setenv("AIRFLOW_CONN_MY-WAREHOUSE", json.dumps(WAREHOUSE))
    monkeypatch.setenv("AIRFLOW_VAR_REGION", "north-east")
    return {"connections": ["my-warehouse"], "variables": ["{{ 'region' }}"]}


def wants_ti(item=None, ti=None):
    return item


def wants_outlet_events(item=None, *, outlet_events):
    return item


def reads_dag_run(item=None, **context):
    return context["dag_run"].conf


def gets_dag_run(item=None, **context):
    return context.get("dag_run")


def reads_ti(item=None, **kwargs):
    return kwargs["ti"].xcom_pull()


def test_only_a_parameter_named_context_takes_every_plain_value(run, pool):
    def everything(ds, **context):
        return [ds, context]

    def nothing(**kwargs):
        return kwargs

    values = {"ds": "2030-01-01", "run_id": "r", "params": {"n": 1}, "macros": object(), "outlet_events": {}}

    assert run(called(everything, pool, run_id="mine"), **values) == [
        "2030-01-01",
        {"run_id": "mine", "params": {"n": 1}},
    ]
    assert run(called(nothing, pool), **values) == {}


@pytest.mark.parametrize(
    ("function", "name"),
    [
        *((wants_ti, "ti"), (reads_ti, "ti"), (wants_outlet_events, "outlet_events")),
        *((reads_dag_run, "dag_run"), (gets_dag_run, "dag_run")),
    ],
)
@pytest.mark.parametrize(
    "add",
    [
        lambda function: task.warmfleet(function)(1),
        lambda function: task.warmfleet(function).expand(item=[1]),
        lambda function: task.warmfleet(function).expand_kwargs([{"item": 1}]),
        lambda function: PoolBatchOperator(task_id="t", function=function, items=[1]),
        lambda function: PoolBatchOperator.partial(task_id="t", function=function),
    ],
    ids=["call", "expand", "expand_kwargs", "batch", "mapped batch"],
)
def test_a_live_object_is_refused_when_the_dag_is_parsed(add, function, name):
    message = rf"'{function.__name__}' asks for `{name}`.*warmfleet\.airflow\.WarmfleetExecutor"

    with DAG("d", default_args={"worker_pool": "p"}), pytest.raises(InvalidInputError, match=message):
        add(function)


def test_reading_the_context_from_kwargs_is_refused_only_if_it_is_sure_to_fail():
    def sure(**kwargs):
        return kwargs["ds"]

    def careful(dated=False, **kwargs):
        return kwargs["ds"] if dated else None

    def defaulting(**kwargs):
        kwargs.setdefault("ds", "today")
        return kwargs["ds"]

    with DAG("d", default_args={"worker_pool": "p"}) as dag:
        task.warmfleet(careful)()
        task.warmfleet(defaulting)()
        task.warmfleet(sure)(ds="{{ ds }}")
        task.warmfleet(sure).expand_kwargs([{"ds": "2030-01-01"}])
        assert len(dag.tasks) == 4
        with pytest.raises(InvalidInputError, match=r"reads `ds` from `\*\*kwargs`.*named `\*\*context`"):
            task.warmfleet(sure)()


def test_get_current_context_is_refused():
    def today():
        return get_current_context()["ds"]

    with pytest.raises(InvalidInputError, match=r"calls get_current_context\(\).*`\*\*context`"):
        refuse_live_objects(today, {}, 0, ())


def test_a_parameter_may_have_such_a_name_for_a_value_of_its_own(run, pool):
    def connect():
        return "warm"

    def own(task, conn, outlets, *, var):
        return [task, conn, outlets, var]

    operator = called(own, pool, "first", var="named", options={"warm": {"conn": connect}})

    assert run(operator, outlets=[]) == ["first", "warm", [], "named"]
    with pytest.raises(InvalidInputError, match="asks for `outlets`"):
        called(own, pool, "first", var="named", options={"warm": {"conn": connect}, "outlets": [Asset("a")]})


def test_a_hook_on_the_worker_finds_the_connection_and_the_variable(run, pool, warehouse, log):  # noqa: F811
    def look():
        from airflow.sdk import BaseHook, Variable

        connection = BaseHook.get_connection("my-warehouse")
        print("saw", connection.password, connection.get_uri(), Variable.get("region"))
        return [connection.host, connection.password[::-1], connection.extra_dejson["zone"], Variable.get("region")]

    result = run(called(look, pool, options={**warehouse, "envs": {"WARMFLEET_PYTHON": sys.executable}}))

    assert result == ["db", PASSWORD[::-1], "west", "north-east"]
    assert "saw *** postgres://:***@db/?api_key=***&zone=west ***" in log


def test_every_job_operator_gets_them_and_the_next_job_does_not(run, pool, client, warehouse):
    def count(item=None):
        import os

        return sum(name.startswith(("AIRFLOW_CONN_", "AIRFLOW_VAR_")) for name in os.environ)

    command = "env | grep -c '^AIRFLOW_CONN_MY-WAREHOUSE={\\|^AIRFLOW_VAR_REGION=north' > $WARMFLEET_RESULT"
    batch = run(PoolBatchOperator(task_id="batch", worker_pool=pool, function=count, items=[1], **warehouse))

    assert [item.result for item in WarmfleetHook().results(batch)] == [2]
    assert run(called(count, pool)) == 0
    assert run(PoolJobOperator(task_id="job", worker_pool=pool, run=command, **warehouse)) == 2
    assert run(OneOffJobOperator(task_id="alone", run=command, **warehouse)) == 2
    assert PASSWORD not in str(run.triggers) + str(run.xcoms) + str(client.jobs(pool))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"connections": ["absent"]}, "no Airflow connection 'absent'"),
        ({"variables": ["absent"]}, "no Airflow variable 'absent'"),
        ({"variables": {"a": 1}}, "must be a list of names"),
        ({"variables": ["a=b"]}, "only letters, digits"),
        ({"variables": ["key", "KEY"]}, "both would arrive in AIRFLOW_VAR_KEY"),
    ],
)
def test_a_name_that_cannot_be_resolved_fails_the_task_and_submits_nothing(run, arguments, message):
    with pytest.raises(AirflowFailException, match=message):
        run(PoolJobOperator(task_id="job", worker_pool="unused", run="true", **arguments))
    assert run.xcoms["job"] == {}


@pytest.mark.xdist_group("airflow")
@pytest.mark.timeout(900)
def test_the_context_of_a_real_run_arrives(airflow):
    wait_until(lambda: airflow.request("GET", "/api/v2/dags/plain_values").ok, PATIENCE)
    body = {"dag_run_id": "dated", "logical_date": "2025-06-01T09:00:00+02:00"}
    airflow.api("POST", "/dags/plain_values/dagRuns", json=body)
    run = Run(airflow, "plain_values", "/dags/plain_values/dagRuns/dated").wait()

    assert run.xcom("describe")["next_hour"] == 8
    context = run.xcom("describe")["context"]
    assert context["data_interval_end"].startswith("datetime.datetime(2025, 6, 1, 7, 0, tzinfo=")
    assert [context[name] for name in ("ds", "params", "prev_end_date_success")] == [
        "'2025-06-01'",
        "{'size': 3}",
        "None",
    ]
    assert context.keys().isdisjoint({"logical_date", "ti", "dag_run", "outlet_events"})
    assert run.xcom("mapped", map_index=0) == 4
