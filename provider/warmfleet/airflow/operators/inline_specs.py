"""Checks a spec that is written in the DAG file while that file is parsed.

What a template or another task will supply is not known yet. So the check leaves out each top-level section that holds
such a value, with the sections that depend on it, and loads the rest as the task will. It must never refuse a spec that
would have worked.
"""

import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from airflow.sdk import DAG, ObjectStoragePath

from warmfleet.airflow.operators.spec_arguments import overrides_with, pool_section
from warmfleet.model.errors import SpecError
from warmfleet.model.spec import SpecKind
from warmfleet.spec import load_spec
from warmfleet.spec.sections.variables import FILLED_SECTIONS

_VARIABLES = ("envs", "secrets")
# The arguments of operators that each replace one section of the spec, with that section's key.
_SECTION_ARGUMENTS = {"run": "run", "job_resources": "resources", "requirements": "requirements"}
_JINJA_MARKS = {"variable_start_string": "{{", "block_start_string": "{%", "comment_start_string": "{#"}


def check_inline_spec(kind: SpecKind, arguments: Mapping[str, Any], dag: DAG | None, *, whole: bool = True) -> None:
    """Raise a `SpecError` for a mistake that is already certain.

    :param arguments: the operator's arguments by name
    :param whole: False for those of `partial`, to which `expand` may add variables and overrides
    """
    is_pending = _pending_test(dag)
    given = {name: value for name, value in arguments.items() if value is not None}
    spec, overrides = given.get("spec", {}), given.get("spec_overrides", {})
    if not (isinstance(spec, Mapping) and isinstance(overrides, Mapping)):
        return
    fields = {key: arguments.get(name) for name, key in _SECTION_ARGUMENTS.items()}
    if kind == "pool":
        workers = arguments.get("workers")
        fields["pool"] = workers if is_pending(workers) else pool_section(workers, arguments.get("spec"))
    supplied = {name: given[name] for name in _VARIABLES if name in given}
    if not (
        spec or overrides or supplied or kind != "job" or fields["resources"] is not None or fields["requirements"]
    ):
        return  # a bare command, of which a DAG may have thousands

    parts = [dict(spec), overrides_with(dict(overrides), fields), supplied]
    pending = {key for part in parts for key, value in part.items() if is_pending(value)}
    if not whole or arguments.get("connections") or arguments.get("variables") or pending.intersection(_VARIABLES):
        pending |= {*_VARIABLES}
        pending |= {key for part in parts for key in FILLED_SECTIONS if _has_variable(part.get(key))}
    if not whole or "resources" in pending:  # a service takes its port from either section
        pending.add("service")
    # An empty section still has its key checked. An empty `service` would lack its port.
    spec, overrides, supplied = (
        {key: None if key in pending else value for key, value in part.items() if key not in pending & {"service"}}
        for part in parts
    )
    kind_is_known = kind == "job" or (whole and kind not in pending)
    try:
        load_spec(spec, kind=kind if kind_is_known else None, overrides=overrides, **supplied)
    except SpecError as error:
        raise SpecError(f"In the task {arguments.get('task_id')!r}, {error}") from None


def _pending_test(dag: DAG | None) -> Callable[[object], bool]:
    """Return a function that tells whether Airflow will change any part of a value when it renders the task."""
    settings = _JINJA_MARKS | ((dag and dag.jinja_environment_kwargs) or {})
    marks = [mark for name, mark in settings.items() if name.endswith(("_start_string", "_prefix")) and mark]

    def is_pending(leaf: object) -> bool:
        if isinstance(leaf, str | ObjectStoragePath):
            return any(mark in str(leaf) for mark in marks)
        return hasattr(leaf, "resolve") and not isinstance(leaf, os.PathLike)

    return lambda value: any(map(is_pending, _leaves(value)))


def _has_variable(section: object) -> bool:
    return any(isinstance(leaf, str | os.PathLike) and "$" in str(leaf) for leaf in _leaves(section))


def _leaves(value: object) -> Iterator[object]:
    """Yield the keys and the single values within nested dicts and lists."""
    if isinstance(value, Mapping | list | tuple | set):
        for item in value.items() if isinstance(value, Mapping) else value:
            yield from _leaves(item)
    else:
        yield value
