"""Start processes, learn at once how they exit, and end everything that descends from them."""

from __future__ import annotations

import asyncio
import contextlib
import os
import signal
import time
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from warmfleet.agent.errors import AgentError
from warmfleet.backoff import Backoff
from warmfleet.system import process_table, tags

# Python ignores SIGPIPE and SIGXFSZ, and whatever started the agent may have ignored SIGQUIT.
_RESET_SIGNALS = (signal.SIGPIPE, signal.SIGXFSZ, signal.SIGQUIT)
_EXIT_POLLING = Backoff(first=0.005, longest=0.1)
_KILL_INTERVAL_SECONDS = 0.02


class ProcessTree:
    """Processes that end together: the ones that the agent started in this tree, and all their descendants."""

    def __init__(self, tag: int) -> None:
        self.tag = tag
        self.groups: list[int] = []
        self.host: int | None = None  # a process of another tree, some of whose children belong to this one
        self.spared: Collection[int] = ()  # children of the host that stay with it, although they have this tag
        # Of the processes that the agent has reaped, each with the children that it had waited for.
        self.exited_cpu_seconds = 0.0
        self.exited_maxrss = 0


class ProcessTrees:
    """Starts and ends all the processes of a replica. It reaps every child of the agent, as PID 1 must."""

    def __init__(self, tag: int) -> None:
        self._tag = tag
        self._loop = asyncio.get_running_loop()
        self._adopts = process_table.adopt_orphans()
        self._trees: dict[int, ProcessTree] = {}
        self._created = 0
        self._killing_all = False
        self._leaders: dict[int, tuple[ProcessTree, asyncio.Future[int]]] = {}
        self._sleepers: set[asyncio.Event] = set()
        self._devnull = os.open(os.devnull, os.O_RDONLY)
        self._loop.add_signal_handler(signal.SIGCHLD, self._reap)
        tags.tag_process(tag)

    def create(self) -> ProcessTree:
        """Return an empty tree, with a tag that no other tree has."""
        while True:
            self._created += 1
            tag = self._tag + self._created % tags.TREES_PER_REPLICA
            if tag != self._tag and tag not in self._trees:
                tree = self._trees[tag] = ProcessTree(tag)
                return tree

    def spawn(
        self,
        tree: ProcessTree,
        command: Sequence[str],
        env: Mapping[str, str],
        cwd: str,
        output: int,
        *channels: int,
    ) -> tuple[int, asyncio.Future[int]]:
        """Start a command in the tree. Return its pid and its future exit code, which is negative for a signal.

        `output` becomes its standard output and error, and `channels` its descriptors from 3 on.
        """
        return self.spawn_with(tree, command, env, cwd, [self._devnull, output, output, *channels])

    def spawn_with(
        self, tree: ProcessTree, command: Sequence[str], env: Mapping[str, str], cwd: str, streams: Sequence[int] | str
    ) -> tuple[int, asyncio.Future[int]]:
        """Start a command as `spawn` does. `streams` are its descriptors from 0 on, or the path of its terminal."""
        if self._killing_all:
            raise AgentError("The replica is stopping.")
        options: dict[str, Any]
        if isinstance(streams, str):
            # The leader of a new session makes the first terminal that it opens its controlling terminal.
            opening = (os.POSIX_SPAWN_OPEN, 0, streams, os.O_RDWR, 0)
            copies = [(os.POSIX_SPAWN_DUP2, 0, target) for target in (1, 2)]
            options = {"setsid": True, "file_actions": [opening, *copies]}
        else:
            copies = [(os.POSIX_SPAWN_DUP2, source, target) for target, source in enumerate(streams)]
            options = {"setpgroup": 0, "file_actions": copies}
        # posix_spawn is the cheapest way to start a process, but it passes on only the agent's own folder and limits.
        os.chdir(cwd)
        tags.tag_process(tree.tag)
        try:
            pid = os.posix_spawn(
                command[0],
                list(command),
                {**env, "PWD": cwd, tags.VARIABLE: str(tree.tag)},
                setsigdef=_RESET_SIGNALS,
                setsigmask=(),  # the watchdog has blocked the stop signals
                **options,
            )
        finally:
            tags.tag_process(self._tag)
        exited = self._loop.create_future()
        tree.groups.append(pid)
        self._leaders[pid] = tree, exited
        return pid, exited

    def members(self, trees: Collection[ProcessTree] | None = None) -> set[int]:
        """Return the pids in these trees, or in the whole replica if `trees` is None."""
        if not self._adopts:
            found = process_table.search(lambda row: self._belongs(row.pid, row.tag, trees, row.group))
            return found.difference([os.getpid()], *(tree.spared for tree in trees or ()))
        roots = []
        for tree in trees or ():
            if tree.host is not None:
                rows = filter(None, map(process_table.live_row, process_table.children(tree.host)))
                roots += [row.pid for row in rows if row.tag == tree.tag and row.pid not in tree.spared]
        # Whatever else is left descends from a child of ours. A zombie counts until it is reaped, since it may have
        # forked a moment ago.
        for pid in process_table.own_children():
            if trees is None or self._belongs(pid, None if pid in self._leaders else tags.of_process(pid), trees):
                roots.append(pid)
        return process_table.with_descendants(roots)

    def _belongs(
        self, pid: int, tag: int | None, trees: Collection[ProcessTree] | None, group: int | None = None
    ) -> bool:
        if pid in self._leaders:
            tag = self._leaders[pid][0].tag
        if trees is None:
            return tag is not None and tags.replica_of(tag) == self._tag
        if tag is not None and tags.replica_of(tag) == self._tag:
            return any(tree.tag == tag for tree in trees)
        if group is None:
            with contextlib.suppress(OSError):
                group = os.getpgid(pid)
        return any(group in tree.groups for tree in trees)

    async def kill(self, trees: Collection[ProcessTree] | None, grace: float, patience: float = 0) -> None:
        """End the processes of these trees, or of the whole replica, and return once none is left.

        They get `patience` seconds to exit by themselves, then SIGTERM, and `grace` seconds later SIGKILL.
        """
        if self.members(trees) and not await self._wait_until_gone(trees, patience):
            self._signal(trees, signal.SIGTERM, signal.SIGCONT)
            if not await self._wait_until_gone(trees, grace):
                while self._signal(trees, signal.SIGKILL):
                    await self._pause(_KILL_INTERVAL_SECONDS)
                # What is left belongs to another user. Only the end of the whole machine is sure to end it.
                if trees is not None and (foreign := self.members(trees)):
                    raise AgentError(f"it may not end process {min(foreign)}, which a job left as another user")
        for tree in trees or ():
            self._trees.pop(tree.tag, None)

    async def kill_all(self, grace: float) -> None:
        """End every process of the replica, and start no more. A second caller sends no second SIGTERM."""
        patience = grace if self._killing_all else 0
        self._killing_all = True
        await self.kill(None, grace - patience, patience)

    def _signal(self, trees: Collection[ProcessTree] | None, *numbers: int) -> bool:
        """Signal the processes. Return False if there was none, or none that this user may signal."""
        members, refused = self.members(trees), set()
        # Parents first, as a rule, so that a script does not go on to its next line when its command dies.
        for pid in sorted(members, key=lambda pid: (pid not in self._leaders, pid)):
            for number in numbers:
                try:
                    os.kill(pid, number)
                except ProcessLookupError:
                    pass
                except PermissionError:
                    refused.add(pid)
        return bool(members - refused)

    async def _wait_until_gone(self, trees: Collection[ProcessTree] | None, seconds: float) -> bool:
        deadline, polls = time.monotonic() + seconds, 0
        while (left := deadline - time.monotonic()) > 0:
            polls += 1
            await self._pause(min(_EXIT_POLLING.pause(polls), left))
            if not self.members(trees):
                return True
        return False

    async def _pause(self, seconds: float) -> None:
        """Sleep until a child exits, but at most `seconds`, as no signal tells of the exit of other descendants."""
        woken = asyncio.Event()
        timer = self._loop.call_later(seconds, woken.set)
        self._sleepers.add(woken)
        try:
            await woken.wait()
        finally:
            self._sleepers.discard(woken)
            timer.cancel()

    def _reap(self) -> None:
        with contextlib.suppress(ChildProcessError):
            while self._reap_one():
                pass
        for sleeper in self._sleepers:
            sleeper.set()

    def _reap_one(self) -> bool:
        """Reap a child, and charge what it has used to its tree. Return False if none has exited."""
        pid, tree = -1, None
        if self._adopts:
            # An orphan's tag can be read only until it is reaped.
            zombie = os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
            if zombie is None:
                return False
            pid = zombie.si_pid
            if pid not in self._leaders:
                tree = self._trees.get(tags.of_process(pid) or 0)
        try:
            reaped, status, used = os.wait4(pid, os.WNOHANG)
        except ChildProcessError:
            return self._adopts  # a thread that started this child has reaped it meanwhile
        if reaped in self._leaders:
            tree, exited = self._leaders.pop(reaped)
            if not exited.done():
                exited.set_result(os.waitstatus_to_exitcode(status))
        if tree is not None:
            tree.exited_cpu_seconds += used.ru_utime + used.ru_stime
            tree.exited_maxrss = max(tree.exited_maxrss, used.ru_maxrss)
        return bool(reaped)
