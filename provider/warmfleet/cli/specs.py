"""Read a spec with the command line's overrides, and `warmfleet validate`."""

import os
from argparse import Namespace
from collections.abc import Iterable
from typing import Any

from warmfleet.cli import terminal
from warmfleet.model.spec import SpecKind
from warmfleet.spec import Spec, SpecInput, describe, load_spec
from warmfleet.spec.redaction import redacted


def read(source: SpecInput, kind: SpecKind, arguments: Namespace, **overrides: Any) -> Spec:
    """Load a spec with the command line's variables and overrides, and print its warnings."""
    resources = {name: getattr(arguments, name) for name in ("infra", "cpus", "memory")}
    resources["accelerators"] = arguments.gpus
    overrides["resources"] = {name: value for name, value in resources.items() if value is not None}
    overrides["workdir"] = arguments.workdir and os.path.abspath(os.path.expanduser(arguments.workdir))
    given = {name: value for name, value in overrides.items() if value}
    spec = load_spec(
        source, kind=kind, envs=dict(arguments.env), secrets=dict(arguments.secret), overrides=given or None
    )
    for warning in spec.warnings:
        terminal.warn(warning)
    return spec


def warn_unless_shown(warnings: Iterable[str], shown: tuple[str, ...]) -> None:
    """Print the controller's warnings, except the spec's own, which it repeats and which were already `shown`."""
    for warning in warnings:
        if warning not in shown:
            terminal.warn(warning)


def validate(arguments: Namespace) -> None:
    """Run `validate`: check a spec without a controller, and describe it."""
    spec = load_spec(arguments.file, envs=dict(arguments.env), secrets=dict(arguments.secret), require_secrets=False)
    for warning in spec.warnings:
        terminal.warn(warning)
    facts = describe(spec)
    if arguments.json:
        terminal.print_json({"accepted": True, **facts, "spec": redacted(spec)})
        return

    from warmfleet.cli.tables import print_facts

    terminal.say(f"{arguments.file} is a valid {spec.kind} spec.")
    print_facts({name: value for name, value in facts.items() if name != "kind"})
