"""Start processes, learn at once how they exit, and end everything that descends from them."""

from __future__ import annotations

import asyncio
import contextlib
import os
import signal
import time
from collections.abc import Collection, Mapping, Sequence

from . import marks, process_table
from .errors import AgentError

# Python ignores the first two, and whatever started the agent may have ignored the third.
_RESET_SIGNALS = (signal.SIGPIPE, signal.SIGXFSZ, signal.SIGQUIT)
_LONGEST_PAUSE = 0.1


class Tree:
    """Processes that end together: those started in it, and all that they start in turn."""

    def __init__(self, mark: int) -> None:
        self.mark = mark
        self.groups: list[int] = []
        self.host: int | None = None  # a process of another tree, some of whose children belong to this one


class Forest:
    """The agent's only parent of processes. It reaps every child, as PID 1 must."""

    def __init__(self, mark: int) -> None:
        self._mark = mark
        self._loop = asyncio.get_running_loop()
        self._adopts = process_table.adopt_orphans()
        self._trees: dict[int, Tree] = {}
        self._planted = 0
        self._cleared = False
        self._leaders: dict[int, tuple[Tree, asyncio.Future[int]]] = {}
        self._sleepers: set[asyncio.Event] = set()
        self._devnull = os.open(os.devnull, os.O_RDONLY)
        self._loop.add_signal_handler(signal.SIGCHLD, self._reap)
        marks.wear(mark)

    def plant(self) -> Tree:
        while True:
            self._planted += 1
            mark = self._mark + self._planted % marks.TREES
            if mark != self._mark and mark not in self._trees:
                tree = self._trees[mark] = Tree(mark)
                return tree

    def spawn(
        self, tree: Tree, command: Sequence[str], env: Mapping[str, str], cwd: str, output: int, channel: int | None
    ) -> tuple[int, asyncio.Future[int]]:
        """Return the pid and its exit code to come, negative for a signal. `channel` becomes descriptor 3."""
        if self._cleared:
            raise AgentError("The replica is stopping.")
        descriptors = [self._devnull, output, output] if channel is None else [self._devnull, output, output, channel]
        # posix_spawn is the cheapest way to start a process, but passes on only our own folder and limits.
        os.chdir(cwd)
        marks.wear(tree.mark)
        try:
            pid = os.posix_spawn(
                command[0],
                list(command),
                {**env, "PWD": cwd, marks.VARIABLE: str(tree.mark)},
                file_actions=[(os.POSIX_SPAWN_DUP2, source, target) for target, source in enumerate(descriptors)],
                setpgroup=0,
                setsigdef=_RESET_SIGNALS,
            )
        finally:
            marks.wear(self._mark)
        exited = self._loop.create_future()
        tree.groups.append(pid)
        self._leaders[pid] = tree, exited
        return pid, exited

    def members(self, trees: Collection[Tree] | None = None) -> set[int]:
        """The processes of these trees, or of the whole replica."""
        if not self._adopts:
            found = process_table.search(lambda row: self._belongs(row.pid, row.mark, trees, row.group))
            return found - {os.getpid()}
        roots = []
        for tree in trees or ():
            if tree.host is not None:
                rows = filter(None, map(process_table.live_row, process_table.children(tree.host)))
                roots += [row.pid for row in rows if row.mark == tree.mark]
        # Whatever else is left descends from a child of ours. A zombie counts until it is reaped, since it may have
        # forked a moment ago.
        for pid in process_table.own_children():
            if trees is None or self._belongs(pid, None if pid in self._leaders else marks.of_process(pid), trees):
                roots.append(pid)
        return process_table.with_descendants(roots)

    def _belongs(self, pid: int, mark: int | None, trees: Collection[Tree] | None, group: int | None = None) -> bool:
        if pid in self._leaders:
            mark = self._leaders[pid][0].mark
        if trees is None:
            return mark is not None and marks.replica_of(mark) == self._mark
        if mark is not None and marks.replica_of(mark) == self._mark:
            return any(tree.mark == mark for tree in trees)
        if group is None:
            with contextlib.suppress(OSError):
                group = os.getpgid(pid)
        return any(group in tree.groups for tree in trees)

    async def fell(self, trees: Collection[Tree] | None, grace: float, patience: float = 0) -> None:
        """Return once nothing is left: wait for `patience`, send SIGTERM, and after `grace` send SIGKILL."""
        if self.members(trees) and not await self._gone(trees, patience):
            self._signal(trees, signal.SIGTERM, signal.SIGCONT)
            if not await self._gone(trees, grace):
                while self._signal(trees, signal.SIGKILL):
                    await self._pause(_LONGEST_PAUSE / 5)
                # What is left belongs to another user. Only the end of the whole machine can be sure of it.
                if trees is not None and (foreign := self.members(trees)):
                    raise AgentError(f"it may not end process {min(foreign)}, which a job left as another user")
        for tree in trees or ():
            self._trees.pop(tree.mark, None)

    async def clear(self, grace: float) -> None:
        """End every process of the replica, and start no more. A second caller sends no second SIGTERM."""
        patience = grace if self._cleared else 0
        self._cleared = True
        await self.fell(None, grace - patience, patience)

    def _signal(self, trees: Collection[Tree] | None, *numbers: int) -> bool:
        """False if there was no process, or none that this user may signal."""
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

    async def _gone(self, trees: Collection[Tree] | None, seconds: float) -> bool:
        deadline, pause = time.monotonic() + seconds, 0.005
        while (left := deadline - time.monotonic()) > 0:
            await self._pause(min(pause, left))
            if not self.members(trees):
                return True
            pause = min(pause * 2, _LONGEST_PAUSE)
        return False

    async def _pause(self, seconds: float) -> None:
        """Cut short when a child exits. The time is for processes whose exit we are not told of."""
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
            while (reaped := os.waitpid(-1, os.WNOHANG))[0]:
                leader = self._leaders.pop(reaped[0], None)
                if leader and not leader[1].done():
                    leader[1].set_result(os.waitstatus_to_exitcode(reaped[1]))
        for sleeper in self._sleepers:
            sleeper.set()
