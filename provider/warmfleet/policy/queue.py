"""The order in which waiting jobs get their turn, kept up to date rather than sorted again."""

from bisect import bisect_left, insort
from collections import deque
from collections.abc import Iterator


class JobQueue:
    """Higher priority first. Within a priority, lanes (DAG runs) take turns. Within a lane, the lowest id."""

    def __init__(self) -> None:
        # Priorities in falling order; lanes in the order of their next turn.
        self._levels: dict[int, dict[str, deque[int]]] = {}
        self._length = 0

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[int]:
        for lanes in self._levels.values():
            # Lazy, so that taking the first job costs the same however many lanes there are.
            turn: list[Iterator[int]] = []
            for lane in lanes.values():
                turn.append(iter(lane))
                yield next(turn[-1])
            while turn:
                current, turn = turn, []
                for rest in current:
                    if (job_id := next(rest, None)) is not None:
                        turn.append(rest)
                        yield job_id

    def add(self, job_id: int, priority: int, lane: str) -> None:
        if priority not in self._levels:
            self._levels = dict(sorted([*self._levels.items(), (priority, {})], key=lambda level: -level[0]))
        ids = self._levels[priority].setdefault(lane, deque())
        if ids and job_id < ids[-1]:
            insort(ids, job_id)
        else:
            ids.append(job_id)
        self._length += 1

    def remove(self, job_id: int, priority: int, lane: str, *, served: bool = False) -> None:
        """With `served`, the lane has had its turn and goes to the back."""
        lanes = self._levels[priority]
        ids = lanes[lane]
        del ids[0 if ids[0] == job_id else bisect_left(ids, job_id)]
        self._length -= 1
        if not ids:
            del lanes[lane]
            if not lanes:
                del self._levels[priority]
        elif served and len(lanes) > 1:
            lanes[lane] = lanes.pop(lane)

    def position(self, job_id: int, priority: int, lane: str) -> int:
        """The job's place, from 1, if nothing else arrives."""
        ahead = sum(len(ids) for level, lanes in self._levels.items() if level > priority for ids in lanes.values())
        lanes = self._levels[priority]
        turns = bisect_left(lanes[lane], job_id) + 1
        for name, ids in lanes.items():
            ahead += min(len(ids), turns)
            if name == lane:
                turns -= 1
        return ahead
