"""Values pass through a real Airflow's XCom, with none of its settings changed."""

import json

import pytest

pytestmark = [pytest.mark.xdist_group("airflow"), pytest.mark.timeout(900), pytest.mark.slow]


@pytest.fixture(scope="module")
def runs(start):
    return {dag_id: start(dag_id) for dag_id in ("values", "values_of_local_classes")}


def test_values_pass_between_ordinary_tasks_and_functions(runs, airflow):
    run = runs["values"].wait()

    assert run.xcom("report") == (
        "[[2, 4], Invoice(state=<State.PAID: 'paid'>, total=Decimal('0.10')), "
        "Window(first=datetime.date(2030, 1, 31)), nan, b'\\x00', [b'a', b'b']]"
    )
    assert len(json.dumps([run.xcom("bill", "frame"), run.xcom("pages")])) < 2000
    shown = airflow.api("GET", f"{run.path}/taskInstances/bill/xcomEntries/frame", params={"deserialize": True})
    assert "pandas.DataFrame" in str(shown["value"])


def test_a_task_is_mapped_over_instances_of_a_class_that_the_dag_function_defines(runs):
    run = runs["values_of_local_classes"].wait()

    assert [run.xcom("check", map_index=index) for index in (0, 1)] == [1, 2]
