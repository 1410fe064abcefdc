"""The commands for the cache of environments and downloads."""

import os
import time
from argparse import Namespace

from warmfleet.backends.local.settings import LocalSettings
from warmfleet.cli import terminal
from warmfleet.cli.connecting import connect
from warmfleet.cli.tables import print_table
from warmfleet.cli.wording import counted, duration, listed
from warmfleet.home import Home
from warmfleet.model.errors import InvalidInputError, NotFoundError
from warmfleet.settings import Settings
from warmfleet.system.cache import GB, Cache, Entry


def list_entries(arguments: Namespace) -> None:
    """Run `cache list`."""
    cache = _cache(arguments)
    entries = cache.entries()[::-1]
    if arguments.json:
        terminal.print_json([entry._asdict() for entry in entries])
        return
    if entries:
        print_table([_row(entry) for entry in entries])
    terminal.note(f"The cache in {cache.folder} holds {_size(sum(entry.size for entry in entries))}.")


def clear(arguments: Namespace) -> None:
    """Run `cache clear`."""
    cache = _cache(arguments)
    # A shell has replaced the `~` of a name that was not quoted.
    entries = {os.path.expanduser(entry.name): entry for entry in cache.entries()}
    names = dict.fromkeys(map(os.path.expanduser, arguments.names or entries))
    if unknown := [name for name in names if name not in entries]:
        raise NotFoundError(f"The cache has no {unknown[0]}. `warmfleet cache list` shows the names.")
    chosen = [entries[name] for name in names]
    if chosen:
        size = _size(sum(entry.size for entry in chosen))
        terminal.confirm(f"Remove up to {size} from the cache in {cache.folder}?", arguments.yes)
    freed = {entry.name: cache.remove(entry) for entry in chosen}
    kept = [entry.name for entry in chosen if freed[entry.name] < entry.size]
    if arguments.json:
        terminal.print_json({"freed": sum(freed.values()), "kept": kept})
        return
    terminal.say(f"Freed {_size(sum(freed.values()))} in {cache.folder}.")
    if kept:
        terminal.note(f"Kept what running workers may be using: {listed(kept)}.")


def refresh(arguments: Namespace) -> None:
    """Run `cache refresh`."""
    with connect() as client:
        count = client.refresh_requirements()
    if arguments.json:
        terminal.print_json({"count": count})
    else:
        terminal.say(f"{counted(count, 'set')} of requirements will be resolved afresh when next applied or submitted.")


def _cache(arguments: Namespace) -> Cache:
    if arguments.folder is not None:
        if not os.path.isdir(arguments.folder):
            raise InvalidInputError(f"--folder: {arguments.folder} is not a folder.")
        cache = Cache(arguments.folder)
        # Any folder may have a `home` or an `environments` in it, and those must not be cleared.
        if os.listdir(cache.folder) and not os.path.exists(cache.workers_lock):
            raise InvalidInputError(f"--folder: {arguments.folder} is not a cache that a worker has used.")
        return cache
    home = Home.locate()
    return Settings.load(home).section("local", LocalSettings).cache(home)


def _row(entry: Entry) -> dict[str, object]:
    return {
        "NAME": entry.name,
        "SIZE": _size(entry.size),
        "LAST USED": "in use" if entry.in_use else f"{duration(entry.used_at, time.time())} ago",
        "PACKAGES": listed(entry.packages, 5) if entry.packages else None,
    }


def _size(size: int) -> str:
    return f"{size / GB:.1f} GB" if size >= GB else f"{size / 10**6:.1f} MB"
