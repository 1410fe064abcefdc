"""Turns a job's `connections` and `variables` into secrets, under the names that Airflow reads on the worker."""

import contextlib
import json
from collections.abc import Iterator, Sequence
from typing import Any
from urllib.parse import quote

from warmfleet.airflow.compat import should_hide_value_for_key
from warmfleet.airflow.deployment.lookups import find_connection, find_variable
from warmfleet.model.errors import InvalidInputError
from warmfleet.spec.sections.variables import AIRFLOW_NAME

_HIDDEN_PREFIX = "WARMFLEET_HIDDEN_"


def airflow_secrets(connections: object, variables: object) -> dict[str, str]:
    """Look up the connections and variables, and return the job's secrets for them."""
    secrets: dict[str, str] = {}
    hidden: set[str] = set()
    for name, conn_id in _by_secret_name("connections", "AIRFLOW_CONN_", connections).items():
        if (connection := find_connection(conn_id)) is None:
            raise InvalidInputError(f"There is no Airflow connection {conn_id!r}. Add it, or correct `connections`.")
        secrets[name] = connection.as_json()
        if connection.password:
            hidden |= {connection.password, quote(connection.password, safe="")}  # as it stands in a URI
        hidden.update(_sensitive_fields(connection.extra_dejson))
    for name, key in _by_secret_name("variables", "AIRFLOW_VAR_", variables).items():
        if (value := find_variable(key)) is None:
            raise InvalidInputError(f"There is no Airflow variable {key!r}. Add it, or correct `variables`.")
        secrets[name] = value
        with contextlib.suppress(ValueError):
            hidden.update(_sensitive_fields(json.loads(value)))
    # A worker masks whole secrets, and a job is likelier to print a password than the whole connection.
    return secrets | {f"{_HIDDEN_PREFIX}{number}": value for number, value in enumerate(sorted(hidden), 1)}


def _by_secret_name(argument: str, prefix: str, given: object) -> dict[str, str]:
    """Return the ids in `connections` or `variables`, each under the name of its secret."""
    ids = [] if given is None else [given] if isinstance(given, str) else given
    if not isinstance(ids, Sequence | set | frozenset) or not all(isinstance(each, str) for each in ids):
        raise InvalidInputError(f'`{argument}` must be a list of names, as in {argument}=["warehouse"].')
    found: dict[str, str] = {}
    for each in ids:
        name = prefix + each.upper()
        if not AIRFLOW_NAME.fullmatch(name):
            raise InvalidInputError(
                f"`{argument}` has {each!r}, but a name there may hold only letters, digits and `_-./`. "
                "Pass its value through a template in `secrets`."
            )
        if found.setdefault(name, each) != each:
            raise InvalidInputError(f"`{argument}` has {found[name]!r} and {each!r}, and both would arrive in {name}.")
    return found


def _sensitive_fields(value: Any, sensitive: bool = False) -> Iterator[str]:
    """Yield the strings in JSON data that Airflow would mask because of their keys."""
    if isinstance(value, dict):
        for key, item in value.items():
            hides = should_hide_value_for_key(key)  # type: ignore[no-untyped-call]
            yield from _sensitive_fields(item, sensitive or hides)
    elif isinstance(value, list):
        for item in value:
            yield from _sensitive_fields(item, sensitive)
    elif sensitive and isinstance(value, str) and value:
        yield value
