"""Every command and its options. A handler is named as `module.function`, and imported only when it runs."""

import argparse
import re
from typing import Any, NoReturn

from warmfleet.cli import options, terminal
from warmfleet.cli.exit_status import BAD_INPUT
from warmfleet.cli.options import whole_number
from warmfleet.version import __version__


class _Parser(argparse.ArgumentParser):
    """An argument parser whose errors are short, and quote no value that may be a secret."""

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> tuple[Any, list[str]]:
        if self.get_default("command") is None:
            return super().parse_known_args(args, namespace)
        # Before Python 3.13, argparse loses an optional command that follows an option, and each `--` within it.
        split = args.index("--") if "--" in args else len(args)
        parsed, unknown = super().parse_known_args(args[:split], namespace)
        if unknown and split == len(args):
            self.error(f"unrecognized arguments: {unknown[0]}. Put -- before the command.")
        parsed.command = [*parsed.command, *args[split + 1 :]]
        return parsed, unknown

    def error(self, message: str) -> NoReturn:
        # What was not understood may be a secret after a mistyped flag.
        message = re.sub(r"=\S+", "=...", message) if message.startswith("unrecognized") else message
        terminal.error(message)
        terminal.note(f"For the options: {self.prog} --help")
        self.exit(BAD_INPUT)


class _Commands:
    """The subcommands of a parser."""

    def __init__(self, parser: argparse.ArgumentParser, **defaults: object) -> None:
        self._commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
        parser.set_defaults(**defaults)

    def group(self, name: str, summary: str, **defaults: object) -> "_Commands":
        return _Commands(self._commands.add_parser(name, help=summary, description=summary), **defaults)

    def add(self, name: str, handler: str, summary: str, prints: bool = True) -> argparse.ArgumentParser:
        """Add a command, and return its parser. A command that `prints` gets `--json`."""
        parser = self._commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        parser.set_defaults(handler=handler)
        if prints:
            parser.add_argument("--json", action="store_true", help="print JSON")
        return parser


def build_parser() -> argparse.ArgumentParser:
    """Return the parser of the whole command line."""
    parser = _Parser(
        prog="warmfleet",
        description="Run pools of warm workers, jobs and HTTP services.",
        epilog="It talks to WARMFLEET_URL with WARMFLEET_TOKEN, or else to the embedded controller. "
        "Exit status: 0 done, 1 the operation or the job failed, 2 bad input.",
    )
    parser.add_argument("--version", action="version", version=f"warmfleet {__version__}")
    commands = _Commands(parser, listing=None)
    validate = commands.add("validate", "specs.validate", "check a spec, with no controller")
    validate.add_argument("file", metavar="FILE")
    options.add_variables(validate)
    _add_serve(commands.group("serve", "HTTP services", kind="service", listing="warmfleet serve status"))
    _add_pool(commands.group("pool", "pools of warm workers", kind="pool", listing="warmfleet pool status"))
    _add_jobs(commands.group("jobs", "jobs, on a pool or on a worker of their own", listing="warmfleet jobs queue"))
    _add_usage(commands.add("usage", "usage.show", "show worker time and its estimated cost"))
    _add_cache(commands.group("cache", "environments and downloads that outlive workers"))
    _add_controller(commands.group("controller", "the controller on this machine"))
    return parser


def _add_serve(commands: _Commands) -> None:
    up = commands.add("up", "applying.serve_up", "start a service")
    up.add_argument("file", metavar="FILE")
    up.add_argument("-n", "--name", "--service-name", help="default: the spec's, or a made-up one")
    _add_applying(up)

    update = commands.add("update", "applying.serve_update", "roll out a new version")
    update.add_argument("name", metavar="NAME")
    update.add_argument("file", metavar="FILE")
    update.add_argument("--mode", choices=("rolling", "blue_green"), help="default: rolling")
    update.add_argument("--no-promote", action="store_true", help="keep it behind a preview endpoint until promoted")
    _add_applying(update)

    promote = commands.add("promote", "applying.promote", "move traffic to the version behind the preview endpoint")
    promote.add_argument("name", metavar="NAME")
    promote.add_argument("--version", type=whole_number(1), help="refuse unless this is the pending version")
    options.add_yes(promote, asks=False)

    rollback = commands.add("rollback", "applying.rollback", "discard a pending version, or go back to an earlier one")
    rollback.add_argument("name", metavar="NAME")
    which = rollback.add_mutually_exclusive_group()
    which.add_argument("--version", type=whole_number(1), help="discard only this pending version")
    which.add_argument("--to-version", type=whole_number(1), metavar="VERSION", help="roll this one out again")
    rollback.add_argument("--keep-size", action="store_true", help="with --to-version, keep the present size")
    options.add_waiting(rollback, "it is ready")
    options.add_yes(rollback)

    _add_status(commands, "service").add_argument("--endpoint", action="store_true", help="print only the endpoint")
    _add_history(commands, "service")
    _add_fleet_logs(commands, "replica", balancer=True)
    _add_fleet_exec(commands, "replica")
    _add_down(commands, "service", "replica").set_defaults(cancel_jobs=False)


def _add_pool(commands: _Commands) -> None:
    apply = commands.add("apply", "applying.pool_apply", "create, update or resize a pool")
    apply.add_argument("file", metavar="FILE", nargs="?", help="leave it out to resize with --workers")
    apply.add_argument("-p", "--pool", "-n", "--name", dest="name", help="default: the spec's, or a made-up one")
    apply.add_argument("--workers", type=whole_number(0), metavar="N", help="a fixed number of workers")
    _add_applying(apply)
    _add_status(commands, "pool").set_defaults(endpoint=False)
    _add_history(commands, "pool")
    _add_fleet_logs(commands, "worker", balancer=False)
    _add_fleet_exec(commands, "worker")
    down = _add_down(commands, "pool", "worker")
    down.add_argument("--cancel-jobs", action="store_true", help="cancel unfinished jobs; else they make it refuse")


def _add_applying(parser: argparse.ArgumentParser) -> None:
    options.add_spec_overrides(parser)
    options.add_waiting(parser, "it is ready")
    options.add_yes(parser, asks=False)


def _add_status(commands: _Commands, kind: str) -> argparse.ArgumentParser:
    status = commands.add("status", "status.show", f"list {kind}s and their replicas")
    status.add_argument("names", metavar="NAME", nargs="*")
    status.add_argument("-a", "--all", "-v", action="store_true", help="every replica, the policy and the resources")
    status.add_argument("--yaml", action="store_true", help="print only the spec, as it was written")
    return status


def _add_history(commands: _Commands, kind: str) -> None:
    history = commands.add("history", "history.show", f"list {kind}s that were taken down, or show one")
    history.add_argument("name", metavar="NAME", nargs="?", help="or an id; a name means the last that was taken down")
    history.add_argument("--yaml", action="store_true", help="print only the spec, as it was written")
    history.add_argument("--version", type=whole_number(1), help="with --yaml; default: the one that was last wanted")
    history.add_argument("--limit", type=whole_number(1), default=50, metavar="N", help="default: 50")


def _add_fleet_logs(commands: _Commands, member: str, balancer: bool) -> None:
    logs = commands.add("logs", "logs.of_fleet", f"print a {member}'s log")
    logs.add_argument("name", metavar="NAME", help="or an id; it may have been taken down")
    source = logs.add_mutually_exclusive_group()
    source.add_argument(
        "replica", metavar=f"{member.upper()}_ID", nargs="?", type=whole_number(0), help="default: the newest"
    )
    source.add_argument(
        "--controller", dest="source", action="store_const", const="controller", help="the controller's instead"
    )
    if balancer:
        flags = ("--load-balancer", "--balancer")
        source.add_argument(
            *flags, dest="source", action="store_const", const="balancer", help="the balancer's instead"
        )
    options.add_log_options(logs)


def _add_fleet_exec(commands: _Commands, member: str) -> None:
    parser = commands.add("exec", "sessions.in_replica", f"run a command or a shell in a {member}", prints=False)
    parser.add_argument("name", metavar="NAME")
    parser.add_argument("replica", metavar=f"{member.upper()}_ID", type=whole_number(0))
    _add_remote_command(parser)


def _add_remote_command(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("command", metavar="COMMAND", nargs="*", default=[], help="put -- before it; default: a shell")
    parser.add_argument("-T", "--no-tty", action="store_true", help="give it no terminal, although this is one")


def _add_down(commands: _Commands, kind: str, member: str) -> argparse.ArgumentParser:
    down = commands.add("down", "removing.down", f"take {kind}s down")
    down.add_argument("names", metavar="NAME", nargs="*")
    down.add_argument("--pattern", metavar="GLOB", help="those whose name matches")
    down.add_argument("-a", "--all", action="store_true", help=f"every {kind}")
    down.add_argument("--purge", action="store_true", help="forget what cannot be stopped, and list it")
    down.add_argument(
        f"--{member}-id", dest="replica", type=whole_number(0), metavar="ID", help="replace just this one"
    )
    options.add_waiting(down, "everything is gone")
    options.add_yes(down)
    return down


def _add_jobs(commands: _Commands) -> None:
    launch = commands.add("launch", "launching.launch", "run a job and follow its log")
    launch.add_argument("entrypoint", metavar="FILE | COMMAND", nargs="+", help="put -- before a command with options")
    launch.add_argument("-p", "--pool", help="without one, the job gets a worker of its own")
    launch.add_argument("-n", "--name")
    launch.add_argument("--priority", type=whole_number(-1000, 1000), metavar="N", help="higher goes first")
    launch.add_argument("--time-limit", metavar="DURATION", help="end the job after this long, such as 90s or 2h")
    how_many = launch.add_mutually_exclusive_group()
    how_many.add_argument("--num-jobs", type=whole_number(1, 1_000_000), metavar="N", help="N copies, each with a rank")
    how_many.add_argument("--key", help="the same key and spec give the same job")
    options.add_spec_overrides(launch)
    options.add_waiting(launch, "it has ended")
    options.add_yes(launch, asks=False)
    launch.set_defaults(listing="warmfleet pool status")

    queue = commands.add("queue", "jobs.queue", "list jobs, newest first")
    queue.add_argument("-p", "--pool")
    queue.add_argument("-n", "--name")
    queue.add_argument("--status", action="append", default=[], type=str.upper, help="may be repeated")
    queue.add_argument("--batch", type=whole_number(0), metavar="ID", help="list this batch's items instead, in order")
    queue.add_argument("-s", "--skip-finished", action="store_true")
    queue.add_argument("--limit", type=whole_number(1), default=50, metavar="N", help="default: 50")
    queue.add_argument("-a", "--all", action="store_true", help="no limit")

    show = commands.add("show", "jobs.show", "print one job, with its attempts and result")
    show.add_argument("id", metavar="ID", type=whole_number(0))

    logs = commands.add("logs", "logs.of_job", "print a job's log")
    which = logs.add_mutually_exclusive_group()
    which.add_argument("id", metavar="ID", nargs="?", type=whole_number(0), help="default: the newest job")
    which.add_argument("-n", "--name", help="the newest job of this name")
    logs.add_argument("--attempt", type=whole_number(1), metavar="N", help="default: all, in order")
    logs.add_argument("--rank", type=whole_number(0), metavar="N", help="the node, of a job that has several")
    options.add_log_options(logs)

    beside = commands.add("exec", "sessions.beside_job", "run a command or a shell beside a job", prints=False)
    beside.add_argument("id", metavar="ID", type=whole_number(0))
    beside.add_argument("--rank", type=whole_number(0), default=0, metavar="N", help="the node; default: the first")
    _add_remote_command(beside)

    outputs = commands.add("outputs", "jobs.outputs", "download the files that a job left")
    outputs.add_argument("id", metavar="ID", type=whole_number(0))
    outputs.add_argument("folder", metavar="FOLDER")

    cancel = commands.add("cancel", "jobs.cancel", "cancel the unfinished jobs that match all that is given")
    cancel.add_argument("ids", metavar="ID", nargs="*", type=whole_number(0))
    cancel.add_argument("-n", "--name")
    cancel.add_argument("-p", "--pool")
    cancel.add_argument("-a", "--all", action="store_true", help="every unfinished job")
    options.add_waiting(cancel, "they have ended")
    options.add_yes(cancel)


def _add_usage(usage: argparse.ArgumentParser) -> None:
    groupings = ("day", "fleet", "dag", "run", "task")
    usage.add_argument("--by", nargs="+", action="extend", choices=groupings, help="default: day dag")
    start = usage.add_mutually_exclusive_group()
    start.add_argument("--days", type=whole_number(1, 100_000), metavar="N", help="the last N days; default: 30")
    start.add_argument("--since", type=options.day, metavar="DAY", help="the first day, in UTC, such as 2025-01-31")
    usage.add_argument("--until", type=options.day, metavar="DAY", help="the last day")
    usage.add_argument("--fleet", metavar="NAME", help="only this pool or service")
    usage.add_argument("--dag", metavar="DAG_ID")
    usage.add_argument("--run", metavar="RUN_ID", help="only this run, by task and fleet")
    usage.add_argument("--task", metavar="TASK_ID")


def _add_cache(commands: _Commands) -> None:
    listing = commands.add("list", "cache.list_entries", "list what the cache on this machine holds")
    clear = commands.add("clear", "cache.clear", "remove what no worker uses from the cache on this machine")
    clear.add_argument("names", metavar="NAME", nargs="*", help="as `cache list` shows it; default: everything")
    options.add_yes(clear)
    for command in (listing, clear):
        command.add_argument("--folder", help="default: the cache of the local backend")
    commands.add("refresh", "cache.refresh", "have new versions and jobs resolve their requirements afresh")


def _add_controller(commands: _Commands) -> None:
    run = commands.add("run", "controller.run", "run a dedicated controller in the foreground", prints=False)
    run.add_argument("--listen", metavar="HOST:PORT", help="instead of the `listen` setting")
    run.add_argument("--wait-for-lock", action="store_true", help="stand by while another has the database")
    commands.add("start", "controller.start", "start the embedded controller")
    options.add_yes(commands.add("stop", "controller.stop", "stop it; replicas and jobs run on"), asks=False)
    commands.add("status", "controller.status", "show the controller, without starting one")
    options.add_log_options(
        commands.add("logs", "controller.logs", "print the embedded controller's log"), follows=False
    )

    rotate = commands.add("rotate-token", "tokens.rotate", "make a new token, and print it")
    rotate.add_argument("--read-only", action="store_true", help="the kind that can only read")
    step = rotate.add_mutually_exclusive_group()
    step.add_argument("--keep-old", action="store_true", help="the earlier tokens still work")
    step.add_argument("--drop-old", action="store_true", help="make none, and revoke all but the newest")
    options.add_yes(rotate)
