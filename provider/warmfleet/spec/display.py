"""Makes the YAML that status pages show for a fleet: what the user wrote, with secret values masked."""

from typing import Any

import yaml
from pydantic import BaseModel

from warmfleet.spec.redaction import MASK, mask_long, replace_spans
from warmfleet.spec.sections.variables import REFERENCE
from warmfleet.spec.yaml.fields import to_json
from warmfleet.spec.yaml.tree import Scalar, Tree


class _Dumper(yaml.SafeDumper):
    """Writes text of several lines as a `|` block, as people write scripts."""

    def represent_str(self, data: str) -> yaml.ScalarNode:
        return self.represent_scalar("tag:yaml.org,2002:str", data, style="|" if "\n" in data else None)


_Dumper.add_representer(str, _Dumper.represent_str)


def _written_secrets(tree: Tree, secret_names: set[str]) -> list[Any]:
    """Return the secret values that stand in a tree, including those that the caller later replaced."""
    found = [*_map(tree, "secrets").values()]
    found += [value for name, value in _map(tree, "envs").items() if name in secret_names]
    token = _map(_map(tree, "service"), "load_balancer").get("auth_token")
    if not REFERENCE.fullmatch(str(token)):
        found.append(token)
    return [value for value in found if isinstance(value, str | int | float) and value != ""]


def file_text(text: str, tree: Tree, secret_names: set[str], values: list[str]) -> str:
    """Return a spec file's text with its secrets masked. `values` holds the secrets of the loaded spec."""
    # Mask by position first: quotes, escapes and folded lines can spell a value in ways that no search would find.
    written = _written_secrets(tree, secret_names)
    spans = [value.span for value in written if isinstance(value, Scalar) and value.span]
    spans = [(start, start + len(text[start:end].rstrip())) for start, end in spans]
    return mask_long(replace_spans(text, spans, f'"{MASK}"'), [*values, *map(str, written)])


def generated_text(tree: Tree, secret_names: set[str], values: list[str]) -> str:
    """Return YAML, with its secrets masked, for a tree that came from no file."""
    written = [str(value) for value in _written_secrets(tree, secret_names)]
    shown = _masked(to_json(tree), [*values, *written])
    for section in ("envs", "secrets"):
        variables = _map(shown, section)
        for name, value in variables.items():
            if value is not None and (section == "secrets" or name in secret_names):
                variables[name] = MASK
    balancer = _map(_map(shown, "service"), "load_balancer")
    if str(balancer.get("auth_token")) in written:
        balancer["auth_token"] = MASK
    return yaml.dump(shown, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=120)


def with_overrides(text: str, overrides: str) -> str:
    """Append the YAML of the caller's overrides to a file's text, as a comment."""
    comment = "".join(f"#   {line}\n" for line in overrides.splitlines())
    return f"{text.rstrip()}\n\n# Overridden by the caller:\n{comment}"


def _masked(value: Any, values: list[str]) -> Any:
    if isinstance(value, dict):
        return {mask_long(key, values): _masked(item, values) for key, item in value.items()}
    if isinstance(value, list):
        return [_masked(item, values) for item in value]
    if isinstance(value, BaseModel):  # from a loaded spec
        return _masked(to_json(value.model_dump(exclude={"key_pem", "cert_pem"}, exclude_defaults=True)), values)
    masked = mask_long(str(value), values)
    return value if value is None or masked == str(value) else masked


def _map(tree: Tree, key: str) -> Tree:
    """Return the map under `key`, or an empty map if anything else stands there."""
    value = tree.get(key)
    return value if isinstance(value, dict) else {}
