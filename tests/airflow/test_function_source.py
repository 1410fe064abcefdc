"""What travels to the worker, and the mistakes that show as soon as the DAG file is read."""

import copy
import functools
import json
import runpy
from datetime import date
from pathlib import Path

import pytest
from airflow.sdk import DAG, task
from airflow.serialization.serialized_objects import DagSerialization
from hypothesis import given
from hypothesis import strategies as st

from warmfleet.airflow import PoolBatchOperator
from warmfleet.airflow.functions.source import Sources
from warmfleet.client.uploads.json_values import as_json
from warmfleet.model.errors import InvalidInputError


def loader():
    return 1


def test_a_function_that_stands_alone_keeps_its_own_lines_and_strings():
    def unchanged(function):
        return function

    @unchanged
    def nested(
        depth: Path,  # annotations are never evaluated
    ) -> date:
        import os
        import sys

        class Local:
            text = """first
  second
        third"""

        return Local.text, os.sep * depth, bool(__name__), sys._getframe().f_lineno

    sent, scope = Sources(nested, {}).collect(Path(__file__).parent).function, {}
    exec("from __future__ import annotations" + "\n" * (sent.first_line - 1) + sent.source, scope)

    assert scope["nested"](2) == nested(2)
    assert sent.filename == "test_function_source.py"


def test_another_function_is_never_sent_from_a_file_that_has_changed(tmp_path):
    file = tmp_path / "edited.py"
    file.write_text("def first():\n    return 1\n")
    first = runpy.run_path(str(file))["first"]
    file.write_text("def inserted():\n    return 0\n" + file.read_text())

    with pytest.raises(InvalidInputError, match="'first' is a function that has moved"):
        Sources(first, {}).check()


def takes_one(model):
    return model


def takes_many(model, *others):
    return model, others


def sourceless():
    scope = {}
    exec("def typed(): pass", scope)
    return scope["typed"]


@pytest.mark.parametrize(
    ("function", "warm", "message"),
    [
        (functools.cache(takes_one), None, "'takes_one' is a function that a library has wrapped.*with `@`"),
        (sourceless(), None, "'typed' is a function with no source file"),
        (takes_one, {"model": loader()}, "For 'model', the warm loader is of type int.*do not call it"),
        (takes_one, {"model": takes_one}, "called with no arguments"),
        (takes_one, {"modle": loader}, "'modle', but 'takes_one' has no such parameter"),
        (takes_one, [loader], "maps parameters to their loaders"),
        (takes_many, {"model": loader}, "passed by name"),
    ],
)
def test_a_function_that_cannot_travel_is_refused(function, warm, message):
    with pytest.raises(InvalidInputError, match=message):
        task.warmfleet(worker_pool="p", warm=warm)(function)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "nothing to run"),
        ({"run": "true", "function": takes_one}, "not both"),
        ({"run": "true", "warm": {"model": loader}}, "need a `function`"),
        ({"run": "true", "skip_on_exit_code": 3}, "max_failures"),
        ({"run": "true", "items": iter([1])}, "read only once"),
        ({"function": loader}, "must take the item"),
        ({"function": takes_one, "warm": {"model": loader}}, "must take the item"),
    ],
)
def test_a_batch_that_cannot_run_is_refused(arguments, message):
    with pytest.raises(InvalidInputError, match=message):
        PoolBatchOperator(task_id="t", worker_pool="p", **{"items": [], **arguments})


def test_a_call_that_lacks_an_argument_is_refused():
    def embed(texts, model):
        return texts, model

    with DAG("d"), pytest.raises(TypeError, match="'texts'"):
        task.warmfleet(worker_pool="p", warm={"model": loader})(embed)()


def test_functions_and_batches_survive_serialization_plain_and_mapped():
    def stored():
        def load():
            return 1

        def embed(text, model):
            """Shown in the UI."""

        with DAG("d") as dag:
            decorated = task.warmfleet(worker_pool="p", warm={"model": load})(embed)
            decorated("a")
            decorated.expand(text=["a"])
            shared = {"worker_pool": "p", "function": embed, "warm": {"model": load}}
            PoolBatchOperator(task_id="batch", items=["a", "b"], **shared)
            PoolBatchOperator.partial(task_id="batches", **shared).expand(items=[["a"]])
        return json.dumps(DagSerialization.to_dict(copy.deepcopy(dag)), sort_keys=True)

    assert stored() == stored(), "every parse would make a new version of the DAG"
    assert " at 0x" not in stored()
    dag = DagSerialization.from_dict(json.loads(stored()))
    assert dag.get_task("embed").doc_md == "Shown in the UI."
    assert dag.get_task("embed__1").operator_name == "@task.warmfleet"
    assert dag.get_task("batch").items == ["a", "b"]


def circular():
    loop = []
    loop.append(loop)
    return loop


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ({"a": [0, date(2030, 1, 1)]}, "x['a'][1] is of type date"),
        ([b"hunter2"], "x[0] is of type bytes"),
        ({1, 2}, "x is of type set"),
        ({"a": {1: 2}}, "x['a'] has a key of type int"),
        ([float("nan")], "x[0] is nan"),
        (["\udc80"], "x[0] is not valid Unicode"),
        (circular(), "x contains itself"),
    ],
)
def test_the_part_that_is_not_json_is_named(value, message):
    with pytest.raises(InvalidInputError) as refusal:
        as_json(value, "x")
    assert str(refusal.value).startswith(message)
    assert "hunter2" not in str(refusal.value)


@given(
    st.recursive(
        st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
        lambda inner: st.lists(inner) | st.tuples(inner) | st.dictionaries(st.text(), inner),
        max_leaves=10,
    )
)
def test_json_passes_unchanged(value):
    assert as_json(value, "x") == json.loads(json.dumps(value))
