"""The commands that make a fleet or a new version of a fleet."""

from argparse import Namespace

from warmfleet.cli import specs, terminal
from warmfleet.cli.connecting import COMMAND_GROUPS, connect
from warmfleet.cli.terminal import command
from warmfleet.client import Client, describe_wait
from warmfleet.model.base import UpdateMode
from warmfleet.model.errors import FleetFailedError, InvalidInputError, WaitTimeoutError
from warmfleet.model.views import Applied, Fleet


def serve_up(arguments: Namespace) -> None:
    """Run `serve up`: create a service, or accept an existing service that has the same spec."""
    spec = specs.read(arguments.file, "service", arguments)
    with connect() as client:
        applied = client.apply_service(arguments.name, spec, if_exists="same", wait=False)
        _wait_and_report(client, applied, arguments, spec.warnings)


def serve_update(arguments: Namespace) -> None:
    """Run `serve update`: roll out a new version of a service."""
    if arguments.no_promote and arguments.mode == "rolling":
        raise InvalidInputError("A rolling update takes traffic as it goes. With --no-promote, leave --mode out.")
    mode: UpdateMode = arguments.mode or ("blue_green" if arguments.no_promote else "rolling")
    spec = specs.read(arguments.file, "service", arguments)
    with connect() as client:
        service = client.status(arguments.name, kind="service")
        applied = client.apply_service(service, spec, mode=mode, promote=not arguments.no_promote, wait=False)
        _wait_and_report(client, applied, arguments, spec.warnings)


def pool_apply(arguments: Namespace) -> None:
    """Run `pool apply`: create or update a pool or, without a spec file, resize it."""
    if arguments.file is None:
        _resize(arguments)
        return
    size = None if arguments.workers is None else {"workers": arguments.workers, "max_workers": None}
    spec = specs.read(arguments.file, "pool", arguments, pool=size)
    with connect() as client:
        _wait_and_report(client, client.apply_pool(arguments.name, spec, wait=False), arguments, spec.warnings)


def promote(arguments: Namespace) -> None:
    """Run `serve promote`: move the traffic to the version behind the preview endpoint."""
    with connect() as client:
        applied = client.promote(arguments.name, arguments.version)
    if arguments.json:
        terminal.print_json(_outcome(applied, applied.fleet))
    else:
        terminal.say(f"Version {applied.version} of {arguments.name!r} takes the traffic at {applied.fleet.endpoint}")


def rollback(arguments: Namespace) -> None:
    """Run `serve rollback`: discard a pending version, or roll an earlier version out again."""
    with connect() as client:
        service = client.status(arguments.name, kind="service")
        if arguments.to_version is not None:
            if not arguments.keep_size:
                _warn_of_resize(client, service, arguments.to_version)
            terminal.confirm(f"Roll {service.name!r} back to version {arguments.to_version}?", arguments.yes)
            applied = client.rollback(service, to_version=arguments.to_version, keep_size=arguments.keep_size)
            _wait_and_report(client, applied, arguments)
            return
        pending = [version.number for version in service.versions if version.status.pending]
        applied = Applied(fleet=service, version=service.version, changed=False)
        version = arguments.version or max(pending, default=None)
        if version in pending:
            terminal.confirm(f"Discard version {version} of {service.name!r}?", arguments.yes)
            applied = client.rollback(service, version)
    if arguments.json:
        terminal.print_json(_outcome(applied, applied.fleet))
    elif applied.changed:
        terminal.say(f"Discarded version {version} of {service.name!r}.")
    else:
        terminal.say(f"{service.name!r} has no {'such ' * bool(arguments.version)}pending version, so nothing changed.")
        terminal.note(f"To go back from a live one: {command('serve', 'rollback', service.name)} --to-version N")


def _warn_of_resize(client: Client, service: Fleet, to_version: int) -> None:
    """Warn if going back to a version would also change the size that the service has now."""
    sizes = {
        each.number: " to ".join(map(str, dict.fromkeys((each.min_replicas, each.max_replicas))))
        for each in client.versions(service)
    }
    now, then = sizes[service.live_version or service.version], sizes.get(to_version)
    if then not in (None, now):
        terminal.warn(f"This also changes the number of replicas: {now} now, {then} then. --keep-size keeps it.")


def _resize(arguments: Namespace) -> None:
    if arguments.name is None or arguments.workers is None:
        raise InvalidInputError("Give a spec file, or resize a pool: warmfleet pool apply --pool NAME --workers N")
    for option in ("env", "secret", "workdir", "infra", "cpus", "memory", "gpus"):
        if getattr(arguments, option):
            raise InvalidInputError(f"--{option} changes the spec, so give the spec file too.")
    with connect() as client:
        _wait_and_report(
            client, client.resize(client.status(arguments.name, kind="pool"), arguments.workers), arguments
        )


def _wait_and_report(client: Client, applied: Applied, arguments: Namespace, shown: tuple[str, ...] = ()) -> None:
    """Wait for an applied version, and print the outcome. `shown` holds the warnings that were already printed."""
    fleet = applied.fleet
    group, title = COMMAND_GROUPS[fleet.kind], f"{fleet.kind} {fleet.name!r}"
    specs.warn_unless_shown(fleet.warnings, shown)
    terminal.note(f"Applied version {applied.version} of {title}." if applied.changed else f"The {title} is unchanged.")
    next_steps = (
        f"To see it:       {command(group, 'status', fleet.name)}\n"
        f"To read its log: {command(group, 'logs', fleet.name)}\n"
        f"To take it down: {command(group, 'down', fleet.name)}"
    )
    try:
        with terminal.on_interrupt(f"Detached; the {title} carries on.\n{next_steps}"), terminal.progress() as show:
            if arguments.detach:
                fleet = client.wait_registered(applied, arguments.timeout)
            else:
                fleet = client.wait_ready(applied, arguments.timeout, on_change=lambda now: show(describe_wait(now)))
    except (FleetFailedError, WaitTimeoutError) as error:
        raise type(error)(f"{error}\n{next_steps}") from None
    if arguments.json:
        terminal.print_json(_outcome(applied, fleet))
        return
    terminal.say(f"The {title} is {'registered' if arguments.detach else 'ready'}, at version {applied.version}.")
    if fleet.endpoint:
        terminal.say(f"Endpoint: {fleet.endpoint}")
    if fleet.preview_endpoint:
        terminal.say(f"Preview:  {fleet.preview_endpoint}")
        terminal.note(f"To give it the traffic: {command('serve', 'promote', fleet.name)}")
        terminal.note(f"To discard it:          {command('serve', 'rollback', fleet.name)}")


def _outcome(applied: Applied, fleet: Fleet) -> dict[str, object]:
    return {**fleet.model_dump(mode="json"), "applied_version": applied.version, "changed": applied.changed}
