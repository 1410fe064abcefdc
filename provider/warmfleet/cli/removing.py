"""The commands that take services and pools down."""

from argparse import Namespace

from warmfleet.cli import terminal
from warmfleet.cli.connecting import COMMAND_GROUPS, connect
from warmfleet.cli.terminal import command
from warmfleet.cli.wording import counted, listed
from warmfleet.client import Client, describe_wait
from warmfleet.model.errors import ConflictError, FleetFailedError, InvalidInputError
from warmfleet.model.views import Fleet


def down(arguments: Namespace) -> None:
    """Run `serve down` or `pool down`: ask for confirmation, and remove fleets or replace one replica."""
    if bool(arguments.names) + bool(arguments.pattern) + arguments.all != 1:
        raise InvalidInputError("Say what to take down: names, or --pattern, or --all.")
    if arguments.replica is not None and (len(arguments.names) != 1 or arguments.cancel_jobs):
        raise InvalidInputError(f"To replace one replica, give the name of one {arguments.kind} and no other option.")
    with connect() as client:
        if arguments.replica is not None:
            _replace_replica(client, arguments)
            return
        fleets = _chosen(client, arguments)
        if fleets:
            terminal.confirm(_question(fleets, arguments), arguments.yes)
        group = COMMAND_GROUPS[arguments.kind]
        detached = f"Detached; the removal goes on. To see it: {command(group, 'status')}"
        try:
            with terminal.on_interrupt(detached), terminal.progress() as show:
                removals = client.down(
                    fleets,
                    cancel_jobs=arguments.cancel_jobs,
                    purge=arguments.purge,
                    wait=not arguments.detach,
                    timeout=arguments.timeout,
                    on_change=lambda fleet: show(describe_wait(fleet)),
                )
        except FleetFailedError as error:
            raise FleetFailedError(f"{error}\nTo purge: {command(group, 'down')} NAME --purge") from None
        except ConflictError as error:
            busy = [fleet.name for fleet in fleets if fleet.queued_jobs or fleet.running_jobs]
            if not busy or arguments.cancel_jobs:
                raise
            raise ConflictError(
                f"{error}\nTo cancel them too: {command(group, 'down', *busy, '--cancel-jobs')}"
            ) from None
    for removal in removals:
        for leaked in removal.leaked:
            terminal.warn(f"This may still be running, and has to be removed by hand: {leaked}")
        if not arguments.json:
            terminal.say(f"The {arguments.kind} {removal.name!r} is {'gone' if removal.gone else 'being taken down'}.")
    if arguments.json:
        terminal.print_json(removals)


def _chosen(client: Client, arguments: Namespace) -> list[Fleet]:
    if not arguments.names:
        fleets = client.fleets(pattern=arguments.pattern, kind=arguments.kind)
        if not fleets:
            terminal.note(f"There is no {'matching ' * bool(arguments.pattern)}{arguments.kind}.")
        return fleets
    found = {name: client.find(name, kind=arguments.kind) for name in arguments.names}
    for name, fleet in found.items():
        if fleet is None:
            hint = " For a glob, use --pattern." if set(name) & set("*?[") else ""
            terminal.note(f"There is no {arguments.kind} named {name!r}.{hint}")
    return [fleet for fleet in found.values() if fleet]


def _question(fleets: list[Fleet], arguments: Namespace) -> str:
    jobs = sum(fleet.queued_jobs + fleet.running_jobs for fleet in fleets)
    cancelling = f", and cancel {counted(jobs, 'job')}" if jobs and arguments.cancel_jobs else ""
    names = listed([repr(fleet.name) for fleet in fleets])
    return (
        f"{'Purge' if arguments.purge else 'Take down'} {counted(len(fleets), arguments.kind)} ({names}){cancelling}?"
    )


def _replace_replica(client: Client, arguments: Namespace) -> None:
    fleet = client.status(arguments.names[0], kind=arguments.kind)
    title = f"{'replica' if fleet.kind == 'service' else 'worker'} {arguments.replica} of {fleet.name!r}"
    terminal.confirm(f"Take down {title}? Another will replace it.", arguments.yes)
    fleet = client.replica_down(fleet, arguments.replica, purge=arguments.purge)
    if arguments.json:
        terminal.print_json(fleet)
    else:
        terminal.say(f"Taking down {title}.")
