"""A job's identity and a warm value's key follow what the code says."""

import uuid

import pytest

from warmfleet.controller.state.definitions import Task
from warmfleet.model.errors import ConflictError
from warmfleet.model.identity import Owner, Work

SOURCE = """
import uuid
from rules import RULE
NAMES = {"a", "b", "c"}

def load():
    return uuid.uuid4().hex + str(len(NAMES))

def main(token):
    return [token, RULE(1)]

with DAG("d"):
    task.warmfleet(worker_pool="p", warm={"token": load})(main)()
"""
ALONE = """
def load():
    import uuid
    return uuid.uuid4().hex + str(len({"a", "b", "c"}))

def main(token):
    return [token, 1]

with DAG("d"):
    task.warmfleet(worker_pool="p", warm={"token": load})(main)()
"""


def moved(source):
    return "\n\n# A comment.\n" + source.replace("    return", "    # Another.\n    return").replace('"a"', "'a'")


@pytest.mark.parametrize("source", [SOURCE, ALONE], ids=["with outer names", "alone"])
def test_moved_code_is_the_same_job_and_changed_code_is_not(bundle, new_bundle, source):
    key, rules = uuid.uuid4().hex, {"rules.py": "def RULE(n): return n"}
    first = bundle.write(rules).dag(source).job(key=key)
    elsewhere = new_bundle("elsewhere").write({"rules.py": "# Moved.\n" + rules["rules.py"]}).dag(moved(source))

    assert elsewhere.job(key=key).id == first.id
    assert elsewhere.result() == first.result, "the loader ran again"

    with pytest.raises(ConflictError):
        bundle.dag(source.replace("[token, ", "[token, 0, ")).job(key=key)
    assert bundle.result()[0] == first.result[0]
    assert bundle.dag(source.replace('"c"', '"d"')).result()[0] != first.result[0]


def test_a_moved_function_reports_its_new_line(bundle):
    source = "N = 0\ndef main():\n    return 1 / N\n"

    assert "line 5," in bundle.dag(source).job().reason
    assert "line 6," in bundle.dag("#\n" + source).job().reason


def test_the_retry_of_a_moved_batch_keeps_its_successes(bundle, tmp_path):
    source = f"""
import os, uuid
MENDED = {str(tmp_path / "mended")!r}

def work(item):
    assert item == 0 or os.path.exists(MENDED)
    return uuid.uuid4().hex

with DAG("d"):
    PoolBatchOperator(task_id="main", worker_pool="p", items=[0, 1], function=work)
"""
    owner = Owner(deployment="test", dag_id="d", run_id=uuid.uuid4().hex)
    failed = bundle.dag(source).job(owner=owner, work=Work(task_id="main"))
    (tmp_path / "mended").touch()

    retried = bundle.dag(moved(source)).job(owner=owner, work=Work(task_id="main", try_number=2))

    assert (failed.status, retried.status) == ("FAILED", "SUCCEEDED")
    assert next(bundle.client.results(retried)).result == next(bundle.client.results(failed)).result


def test_a_job_that_the_first_release_submitted_is_the_same_job(bundle):
    key, call = uuid.uuid4().hex, bundle.dag(ALONE).arguments()["function"].model_dump()
    for source in (call["function"], call["warm"]["token"]):
        del source["fingerprint"]

    assert bundle.job(key=key, function=call).id == bundle.job(key=key).id


def test_only_a_function_with_outer_names_needs_a_current_agent(bundle):
    annotated = """
        import dataclasses

        @dataclasses.dataclass
        class Row: ...

        def main(row: Row = None):
            import rules
    """
    bundle.write({"rules.py": "def RULE(n): return n"})

    calls = [bundle.dag(source).arguments()["function"] for source in (ALONE, annotated, SOURCE)]

    assert [Task(function=call).needs_current_agent for call in calls] == [False, False, True]
    assert calls[1].function.source.startswith("def main(row")
