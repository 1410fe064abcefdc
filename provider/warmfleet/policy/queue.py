"""The order in which waiting jobs get their turn, kept up to date rather than sorted again."""

from bisect import bisect_left, insort
from collections import deque
from collections.abc import Collection, Iterator


class JobQueue:
    """Job ids, with higher priorities first. Within a priority DAG runs take turns, each with its oldest job."""

    def __init__(self) -> None:
        # Priorities in falling order; runs in the order of their next turn.
        self._levels: dict[int, dict[str, deque[int]]] = {}
        self._length = 0

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[int]:
        for runs in self._levels.values():
            # Lazy, so that taking the first job costs the same however many runs there are.
            turn: list[Iterator[int]] = []
            for run in runs.values():
                turn.append(iter(run))
                yield next(turn[-1])
            while turn:
                current, turn = turn, []
                for rest in current:
                    if (job_id := next(rest, None)) is not None:
                        turn.append(rest)
                        yield job_id

    def add(self, job_id: int, priority: int, run: str) -> None:
        if priority not in self._levels:
            self._levels = dict(sorted([*self._levels.items(), (priority, {})], key=lambda level: -level[0]))
        ids = self._levels[priority].setdefault(run, deque())
        if ids and job_id < ids[-1]:
            insort(ids, job_id)
        else:
            ids.append(job_id)
        self._length += 1

    def remove(self, job_id: int, priority: int, run: str, *, served: bool = False) -> None:
        """Remove a job. With `served`, its run has had its turn and goes to the back."""
        runs = self._levels[priority]
        ids = runs[run]
        del ids[0 if ids[0] == job_id else bisect_left(ids, job_id)]
        self._length -= 1
        if not ids:
            del runs[run]
            if not runs:
                del self._levels[priority]
        elif served and len(runs) > 1:
            self.end_turn(priority, run)

    def end_turn(self, priority: int, run: str) -> None:
        """Send a run to the back of those that wait at this priority, if it is among them."""
        if run in (runs := self._levels[priority]):
            runs[run] = runs.pop(run)

    def of_run(self, priority: int, run: str) -> Collection[int]:
        """Return one run's jobs of one priority, in their order."""
        return self._levels.get(priority, {}).get(run, ())

    def outranks(self, priority: int) -> bool:
        """Return whether a job of a higher priority is waiting."""
        return next(iter(self._levels), priority) > priority

    def rivals(self, priority: int, run: str) -> int:
        """Return how many other runs are waiting for a turn at this priority."""
        runs = self._levels.get(priority, {})
        return len(runs) - (run in runs)

    def position(self, job_id: int, priority: int, run: str) -> int:
        """Return the job's place, from 1, if nothing else arrives."""
        ahead = sum(len(ids) for level, runs in self._levels.items() if level > priority for ids in runs.values())
        runs = self._levels[priority]
        turns = bisect_left(runs[run], job_id) + 1
        for name, ids in runs.items():
            ahead += min(len(ids), turns)
            if name == run:
                turns -= 1
        return ahead
