"""Turns the arguments that stand for a section of the spec, such as `run` and `workers`, into overrides."""

from collections.abc import Mapping
from typing import Any

from warmfleet.model.errors import InvalidInputError


def overrides_with(overrides: dict[str, Any], sections: Mapping[str, Any]) -> dict[str, Any]:
    """Merge the sections that are not None into the overrides. Dicts directly under the same key are merged too."""
    top = {key: value for key, value in sections.items() if value is not None}
    both = {key for key in top if isinstance(top[key], dict) and isinstance(overrides.get(key), dict)}
    return overrides | top | {key: overrides[key] | top[key] for key in both}


def pool_section(workers: object, spec: object) -> dict[str, Any] | None:
    """Return the `pool` section that `workers` stands for, or None if the spec's own section holds as it is."""
    if workers is None:
        names_no_kind = spec is None or (isinstance(spec, Mapping) and not spec.keys() & {"pool", "service", "run"})
        return {} if names_no_kind else None
    if not isinstance(workers, list | tuple):
        return {"workers": workers} if spec is None else {"min_workers": workers, "max_workers": workers}
    if len(workers) != 2:
        raise InvalidInputError(f"`workers` has {len(workers)} values. Give a number, or a pair such as (0, 8).")
    return {"min_workers": workers[0], "max_workers": workers[1]}
