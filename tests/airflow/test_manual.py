"""The manual's DAGs run under a real scheduler, and its reference leaves no operator, argument or option out."""

import inspect
import re

import pandas as pd
import pytest
from airflow.sdk import BaseOperator

import warmfleet.airflow as provider
from tests.airflow.manual import EXAMPLES, PAGES, SCHEDULED
from tests.docs.pages import manual_page
from tests.support.airflow import PATIENCE
from tests.support.waiting import wait_until
from warmfleet.airflow.provider_info import OPTIONS

pytestmark = [pytest.mark.xdist_group("airflow"), pytest.mark.timeout(900)]

TUTORIAL, GUIDES = ("hello", "first_job", "warm_function", "many_items"), ("shared_pool", "manual_release")
ON_FUNCTIONS = ("tidy_names", "largest_order", "order_count", "two_versions")
ON_CACHE = "word_counts"
ON_FILES = "count_words"
ON_APPROVAL = "approved_release"
OPERATORS = manual_page("reference/operators.md")


@pytest.fixture(scope="module")
def tutorial(airflow):
    return {dag_id: airflow.run(dag_id) for dag_id in TUTORIAL}


def test_every_example_is_run():
    dags = [example for page in PAGES for example in page.examples("python") if "DAG(" in example]

    run = SCHEDULED + TUTORIAL + GUIDES + ON_FUNCTIONS + (ON_APPROVAL, ON_CACHE, ON_FILES)
    assert len(dags) == len(run)
    assert {name.removesuffix(".py") for name, text in EXAMPLES.items() if "DAG(" in text} == set(run)


def test_the_example_in_the_reference_builds_its_operator():
    (example,) = OPERATORS.examples("python")

    assert set(eval(example, {"PoolJobOperator": provider.PoolJobOperator}).secrets) == {"HUB_TOKEN", "API_KEY"}


def test_the_reference_lists_exactly_the_options():
    text = manual_page("reference/airflow-configuration.md").text.partition("## Options")[2]

    assert set(re.findall(r"^\| \[?`(\w+)`", text, re.MULTILINE)) == set(OPTIONS)


@pytest.mark.parametrize("name", [name for name in provider.__all__ if not name.endswith("Trigger")])
def test_every_name_and_argument_is_described(name):
    exported = getattr(provider, name)
    ours = [each for each in getattr(exported, "__mro__", ()) if each.__module__.startswith("warmfleet")]
    operators = [each for each in ours if issubclass(each, BaseOperator) and "__init__" in vars(each)]
    arguments = {word for each in operators for word in inspect.signature(each.__init__).parameters}

    assert {name, *arguments} - {"self", "kwargs"} <= OPERATORS.code_words()


def test_the_dag_in_the_readme(tutorial):
    run = tutorial["hello"].wait()

    assert [run.xcom("word_length", map_index=index) for index in (0, 1)] == [3.2, 2.8]


def test_a_command_on_a_pool(tutorial):
    assert tutorial["first_job"].wait().xcom("count") == 7


def test_a_function_with_warm_state(tutorial):
    run = tutorial["warm_function"].wait()

    assert run.xcom("keywords", map_index=0) == ["name", "rose"]
    assert run.xcom("summarize", "words") == ["name", "room", "rose", "view", "with"]
    assert run.xcom("summarize")["run"] == run.run_id
    assert not run.fleets()


def test_many_items_in_one_task(tutorial):
    run = tutorial["many_items"].wait()

    assert run.xcom("square") == {"succeeded": 100, "failed": 0, "results": run.xcom("square", "results")}
    assert "100 of 100 items succeeded" in run.log("divisors")
    assert run.xcom("most") == 45  # 3600 = 2**4 * 3**2 * 5**2


@pytest.mark.slow
def test_the_examples_of_the_guides(airflow):
    pool, release = [run.wait() for run in [airflow.run(dag_id) for dag_id in GUIDES]]

    assert (pool.xcom("read"), pool.xcom("await_report")) == (42, True)
    assert pool.xcom("stop_monitor") == [pool.xcom("monitor", "job_id")]
    assert (release.xcom("preview"), release.xcom("live")) == ("hi", "hello")
    assert (airflow.client.find("builders"), airflow.client.find("greeter")) == (None, None)


@pytest.mark.slow
def test_the_examples_on_code_values_and_requirements(airflow):
    names, largest, count, versions = [run.wait() for run in [airflow.run(dag_id) for dag_id in ON_FUNCTIONS]]

    assert names.xcom("clean") == {"orders": ["Corner Shop"]}
    assert "2030-01-31" in largest.log("report")
    assert "north" in largest.log("report")
    assert count.xcom("count") == 2
    assert (versions.xcom("old")[:2], versions.xcom("new")[:2]) == ("2.", "3.")


@pytest.mark.slow
def test_the_example_on_cached_results(airflow):
    counts = [airflow.run(ON_CACHE).wait().xcom("count") for _ in range(2)]

    assert [(each["succeeded"], each["cached"]) for each in counts] == [(2, 0), (2, 2)]


@pytest.mark.slow
def test_the_example_on_files(airflow, tmp_path):
    pd.DataFrame({"text": ["one", "two words"]}).to_parquet(tmp_path / "documents.parquet")
    airflow.run(ON_FILES, folder=str(tmp_path)).wait()

    assert list(pd.read_parquet(tmp_path / "counts.parquet")["result"]) == [1, 2]


@pytest.mark.slow
def test_the_example_on_approval(airflow):
    def answer(option):
        run = airflow.run(ON_APPROVAL)
        run.wait_for("approve", "awaiting_input")
        # Airflow fails a task that is answered before the scheduler has seen its process end.
        seen = f"TaskInstance Finished: dag_id={ON_APPROVAL}, task_id=approve, run_id={run.run_id}"
        wait_until(lambda: seen in (airflow.home / "scheduler.log").read_text(errors="replace"), PATIENCE, seen)
        path = f"{run.path}/taskInstances/approve/-1/hitlDetails"
        assert airflow.client.status("quotes").preview_endpoint in airflow.api("GET", path)["body"]
        airflow.api("PATCH", path, json={"chosen_options": [option]})
        run.wait()
        return airflow.client.find("quotes")

    rejected = answer("Reject")
    assert rejected is None or rejected.live_version is None
    wait_until(lambda: airflow.client.find("quotes") is None, PATIENCE, "the service that never went live to go")
    assert answer("Approve").live_version == 1
    airflow.client.down("quotes")
