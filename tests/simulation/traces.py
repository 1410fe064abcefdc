"""Write down everything that a simulated controller does, to show that a refactoring changes none of it.

    TRACES=/tmp/before pytest tests/simulation    # on the old code
    TRACES=/tmp/after pytest tests/simulation
    diff -r /tmp/before /tmp/after

A trace holds every commit, every answer to an agent or a balancer, every refusal, what callers would see of each fleet
and job once a second, and the logs.
"""

import json
import os
from pathlib import Path

from pydantic import BaseModel


def start_trace(world):
    """Return the trace of the running test, which is kept only if TRACES names a folder."""
    if not (folder := os.environ.get("TRACES")):
        return NoTrace()
    Path(folder).mkdir(parents=True, exist_ok=True)
    test = os.environ["PYTEST_CURRENT_TEST"].rpartition("::")[2].rpartition(" ")[0]
    return Trace(world, Path(folder, test))


class Trace:
    def __init__(self, world, path):
        self._world = world
        self._file = path.open("w")
        self._shown = {}
        self._shown_at = 0

    def commit(self, commit):
        changes = {"write": commit.writes, "delete": commit.deletes}
        lines = (f"{verb} {table} {row}" for verb in changes for table, rows in changes[verb].items() for row in rows)
        for line in ("commit", *sorted(lines)):
            self._write(line)

    def answer(self, answer):
        if isinstance(answer, Exception):
            self._write(repr(answer))
        elif isinstance(answer, BaseModel):
            fields = answer.model_dump(mode="json", exclude_defaults=True)
            self._write(json.dumps(fields | {"stop": sorted(fields.get("stop", ()))}))

    def after_step(self):
        world = self._world
        if world.controller is not None and int(world.time.now) > self._shown_at:
            self._shown_at = int(world.time.now)
            state, views = world.controller.state, world.views
            for view in (*map(views.fleet, state.fleets.values()), *map(views.job, state.jobs.values())):
                text = view.model_dump_json(exclude={"revision"})
                if self._shown.get(view.id) != text:
                    self._shown[view.id] = text
                    self._write(text)

    def close(self):
        logs = self._world.home.logs
        for log in sorted(logs.rglob("*.log")):
            self._write(f"{log.relative_to(logs)}\n{log.read_text()}")
        self._file.close()

    def _write(self, text):
        print(f"{self._world.time.now:.6f} {text}", file=self._file)


class NoTrace:
    def commit(self, commit):
        pass

    def answer(self, answer):
        pass

    def after_step(self):
        pass

    def close(self):
        pass
