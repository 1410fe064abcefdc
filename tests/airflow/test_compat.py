"""Airflow's private API is used only through `compat`, which fails loudly when Airflow has changed."""

import ast
import asyncio
import json
import pkgutil
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import airflow.sdk
import pytest
from airflow.sdk import DAG, task
from airflow.serialization.serialized_objects import DagSerialization
from airflow.triggers.base import BaseTrigger

import warmfleet.airflow
from warmfleet.airflow import JobTrigger, PoolJobOperator, compat
from warmfleet.airflow.deployment.lookups import find_connection
from warmfleet.model.identity import Work

PACKAGE = Path(warmfleet.airflow.__file__).parent
SOURCES = {path: ast.parse(path.read_text()) for path in sorted(PACKAGE.rglob("*.py")) if path.name != "compat.py"}
NAMES = {name: (module, members) for module, names in compat.REQUIRED.items() for name, members in names.items()}
# From Airflow's page "Public Interface". Of `airflow.sdk`, only the names in its `__all__` are public.
PUBLIC_MODULES = {
    "airflow.listeners",
    "airflow.providers.standard.operators.empty",
    "airflow.sdk.exceptions",
    "airflow.triggers.base",
    "airflow.utils.state",
}


def nodes(kind):
    return [(path, node) for path, tree in SOURCES.items() for node in ast.walk(tree) if isinstance(node, kind)]


def refusal(missing):
    message = f"Airflow {airflow.__version__} has no {missing},"
    return pytest.raises(compat.IncompatibleAirflowError, match=re.escape(message))


@pytest.fixture
def remove(monkeypatch):
    """Take a name or a member away from Airflow, as a later release might."""

    def remove_from(owner_path, name):
        owner = pkgutil.resolve_name(owner_path)
        scope = next(each for each in getattr(owner, "__mro__", [owner]) if name in vars(each))
        monkeypatch.delattr(scope, name)
        compat.load.cache_clear()

    yield remove_from
    compat.load.cache_clear()


@pytest.mark.parametrize("name", NAMES)
def test_the_installed_airflow_has_every_name(name):
    assert getattr(compat, name) is pkgutil.resolve_name(f"{NAMES[name][0]}.{name}")


def test_no_other_module_imports_a_private_name():
    imported = [(path, each.name, None) for path, node in nodes(ast.Import) for each in node.names]
    imported += [(path, node.module, each.name) for path, node in nodes(ast.ImportFrom) for each in node.names]
    private = [
        (path.name, module, name)
        for path, module, name in imported
        if module.partition(".")[0] == "airflow"
        and not (module in PUBLIC_MODULES or (module == "airflow.sdk" and name in airflow.sdk.__all__))
    ]
    assert private == []


def test_no_other_module_uses_or_overrides_a_private_member():
    bases = [airflow.sdk.BaseSensorOperator, airflow.sdk.BaseHook, airflow.sdk.BaseOperatorLink, BaseTrigger]
    classes = [each for each in (*bases, *map(compat.load, NAMES)) if isinstance(each, type)]
    private = {name for each in classes for name in dir(each) if re.fullmatch("_[a-z].*", name)}
    private -= set(dir(compat.ActionCommand))  # those of any NamedTuple
    own = {(path, node.attr) for path, node in nodes(ast.Attribute) if isinstance(node.ctx, ast.Store)}
    used = [(path.name, node.attr) for path, node in nodes(ast.Attribute) if (path, node.attr) not in own]
    used += [(path.name, node.name) for path, node in nodes(ast.FunctionDef | ast.AsyncFunctionDef)]
    used += [(path.name, node.value) for path, node in nodes(ast.Constant)]

    assert "_do_render_template_fields" in private
    assert [(file, name) for file, name in used if name in private] == []


def test_every_member_that_is_read_from_a_private_class_is_checked():
    imports = [(path, node) for path, node in nodes(ast.ImportFrom) if node.module == compat.__name__]
    imported = {(path, each.name) for path, node in imports for each in node.names}
    read = {
        (node.value.id, node.attr)
        for path, node in nodes(ast.Attribute)
        if isinstance(node.value, ast.Name) and (path, node.value.id) in imported
    }
    assert ("DagRun", "start_date") in read
    assert [(name, member) for name, member in read if member not in NAMES[name][1]] == []


def test_a_missing_name_or_module_is_named_with_airflows_version(remove, monkeypatch):
    remove("airflow.sdk.log", "mask_secret")
    with refusal("airflow.sdk.log.mask_secret"):
        from warmfleet.airflow.compat import mask_secret  # noqa: F401

    monkeypatch.setitem(compat._MODULES, "ResolveMixin", "airflow.sdk.moved.mixins")
    with refusal("airflow.sdk.moved.mixins.ResolveMixin"):
        getattr(compat, "ResolveMixin", None)


def test_no_operator_that_takes_secrets_loads_once_the_rendering_method_is_renamed():
    program = """
from airflow.sdk.definitions._internal.templater import Templater
Templater._render_fields = Templater._do_render_template_fields
del Templater._do_render_template_fields
from warmfleet.airflow import PoolJobOperator
"""
    errors = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr
    missing = "airflow.sdk.BaseOperator._do_render_template_fields"
    assert f"IncompatibleAirflowError: Airflow {airflow.__version__} has no {missing}," in errors


def echo(text):
    return text


@pytest.mark.parametrize("kind", ["plain", "mapped", "function"])
def test_airflow_calls_the_method_that_masks_secrets(kind):
    from airflow.sdk.execution_time.task_runner import _serialize_rendered_fields

    secret = f"open-sesame-{kind}"
    arguments = {"task_id": "job", "worker_pool": "p", "secrets": {"K": "{{ key }}"}, "envs": {"E": "{{ key }}"}}
    with DAG("d") as dag:
        if kind == "plain":
            PoolJobOperator(run="true", **arguments)
        elif kind == "mapped":
            PoolJobOperator.partial(**arguments).expand(run=["true"])
        else:
            task.warmfleet(echo, **arguments)("{{ key }}")
    operator = dag.get_task("job")
    context = {"key": secret, "task": operator, "ti": SimpleNamespace(map_index=0), "dag": dag}
    context["dag_run"] = SimpleNamespace(conf={})
    operator.render_template_fields(context)

    assert context["task"].envs == {"E": secret}
    assert secret not in json.dumps(_serialize_rendered_fields(context["task"]))


def test_a_killed_trigger_reports_an_incompatible_airflow(remove):
    trigger = JobTrigger({"controller_id": "c", "job_id": 1, "work": Work(task_id="t").model_dump()})
    remove("airflow.sdk.execution_time.task_runner.RuntimeTaskInstance", "get_task_states")
    with refusal("airflow.sdk.execution_time.task_runner.RuntimeTaskInstance.get_task_states"):
        asyncio.run(trigger.on_kill())


def test_a_renamed_channel_to_the_supervisor_is_not_taken_for_a_missing_connection(monkeypatch):
    monkeypatch.delitem(compat.task_runner.__annotations__, "SUPERVISOR_COMMS")
    compat.load.cache_clear()
    with refusal("airflow.sdk.execution_time.task_runner.SUPERVISOR_COMMS"):
        find_connection("absent")


def test_a_scheduler_that_is_still_starting_is_told_from_one_that_sees_its_connections(monkeypatch):
    monkeypatch.delenv("_AIRFLOW_PROCESS_CONTEXT", raising=False)
    assert not compat.lookups_reach_database()
    monkeypatch.setenv("_AIRFLOW_PROCESS_CONTEXT", "server")
    assert compat.lookups_reach_database()


def test_the_arguments_of_a_task_are_found_before_and_after_serialization():
    with DAG("d") as dag:
        PoolJobOperator(task_id="plain", worker_pool="p", run="true", conn_id="prod")
        PoolJobOperator.partial(task_id="mapped", worker_pool="p", conn_id="prod").expand(run=["true"])
    tasks = [*dag.tasks, *DagSerialization.from_dict(DagSerialization.to_dict(dag)).tasks]

    assert [compat.arguments_of(each)["conn_id"] for each in tasks] == ["prod"] * 4
    assert [compat.operator_class_of(each) for each in dag.tasks] == [PoolJobOperator] * 2


@pytest.mark.parametrize(
    ("imports", "unwanted"),
    [
        ("import warmfleet.airflow.compat, warmfleet.airflow.provider_info", "airflow"),
        (
            "import airflow.sdk.plugins_manager, airflow.listeners; before = set(sys.modules)\n"
            "import warmfleet.airflow.plugin",
            r"airflow\.(?!sdk\.configuration)|sqlalchemy|fastapi|warmfleet\.(client|spec|model)",
        ),
        (
            "from airflow.sdk.execution_time import task_runner; import airflow.triggers.base\n"
            "before = set(sys.modules); from warmfleet.airflow import *; import warmfleet.airflow.decorators.task",
            r"airflow\.(models|api_fastapi|jobs|cli)|warmfleet\.airflow\.(cleanup|deployment\.database)",
        ),
    ],
    ids=["provider scan", "plugin", "task"],
)
def test_a_process_loads_only_the_names_that_it_needs(imports, unwanted):
    program = f"import sys; before = set(sys.modules)\n{imports}\nprint('loaded', *set(sys.modules) - before)"
    output = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    loaded = output.rpartition("loaded ")[2].split()

    assert "warmfleet.airflow.compat" in loaded
    assert [name for name in loaded if re.match(unwanted, name)] == []
