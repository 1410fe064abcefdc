"""A replica with an agent that keeps to the protocol, and processes that outlive a killed agent."""

import json

from warmfleet.model.agent_protocol import PROTOCOL, AgentReport, Ending, ReplicaState
from warmfleet.model.agent_protocol import Machine as Hardware
from warmfleet.model.errors import GoneError

CPUS = 4
GPUS = ("a", "b")
POLL_SECONDS = 5
GATHER_SECONDS = 0.1


def items_of(assignment):
    """Return the items of a batch's job, or `[None]` for any other job."""
    item = json.loads(assignment.envs.get("WARMFLEET_ITEM", "null"))
    return item if isinstance(item, list) else [item]


class Machine:
    def __init__(self, world, launch):
        self.world, self.time = world, world.time
        self.name, self.fleet_name, self.resources = launch.name, launch.fleet_name, launch.choices[0]
        self.agent_alive = True
        self.out_of_memory = False
        self.cut_off_until = 0
        self.state = ReplicaState(phase="starting")
        self.plan = None
        self.running = {}
        self.held = {}  # by key: its lane and its assignment, in the order in which they came
        self._lane_of = {}  # by the key of a running attempt that was held
        self._ended = {}
        self._number = 0
        self._boot = None
        self.time.later(self.time.random.uniform(0, 1), self._exchange)

    def power_off(self):
        self.agent_alive = False
        for key in list(self.running):
            self._exit(key, "stopped")

    def _exhaust_memory(self, key):
        """As on cgroup v2, the kernel kills the agent and every job."""
        if key in self.running:
            self.out_of_memory = True
            self.power_off()
            self.world.cloud.changed()

    def _exchange(self):
        if not self.agent_alive:
            return
        self._number += 1
        report = AgentReport(
            number=self._number,
            session=self.name,
            protocol=PROTOCOL,
            boot=self._boot,
            wait=POLL_SECONDS,
            configured=self.plan is not None,
            machine=Hardware(pid=1, host=self.name, cpus=CPUS, memory_gib=16, gpus=GPUS),
            state=self.state,
            running=tuple(self.running),
            held=tuple(self.held),
            ended=tuple(self._ended.values()),
        )
        if self.time.now >= self.cut_off_until:
            self.world.call(
                lambda controller: controller.agent_exchanges.exchange(self.name, report),
                lambda got: self._hear(report, got),
            )
        self.time.later(POLL_SECONDS + 1, self._retry, report.number)

    def _retry(self, number):
        if number == self._number:
            self._exchange()

    def _hear(self, report, orders):
        if not self.agent_alive or report.number != self._number or self.time.now < self.cut_off_until:
            return
        if isinstance(orders, GoneError):
            self.power_off()
        elif isinstance(orders, Exception) or orders.superseded:
            self.time.later(0.5, self._retry, report.number)
        else:
            self._obey(report, orders)
            self._exchange()

    def _obey(self, report, orders):
        self._boot = orders.boot
        for ending in report.ended:
            del self._ended[ending.key]
            self.world.referee.acknowledged(ending)
        if orders.plan is not None and self.plan is None:
            self.plan = orders.plan
            self.time.later(self.time.random.uniform(0, 3), self._finish_setup)
        for assignment in orders.start:
            self._start(assignment)
        for key in sorted(orders.stop + orders.overdue):
            if key in self.running:
                self.time.later(self.time.random.uniform(0, 2), self._exit, key, "stopped")
        for key in orders.stop + orders.recall:
            self.held.pop(key, None)
        for run in orders.runs:
            for job in run.jobs:
                assignment = run.common.model_copy(update={"key": job.key, "envs": run.common.envs | job.envs})
                self.held[job.key] = run.lane, assignment
                self.world.referee.held += 1
                self.time.later(run.hold_seconds, self._expire, assignment)
            self._start_next(run.lane)

    def _start(self, assignment):
        self.world.referee.started(self, assignment)
        self.running[assignment.key] = assignment
        script = json.loads(assignment.run)
        items, attempt = items_of(assignment), int(assignment.envs["WARMFLEET_ATTEMPT"])
        outcome = "failed" if script["failures"] >= attempt or set(items) & set(script["bad"]) else "succeeded"
        seconds = sum(script["slow"].get(str(item), script["seconds"]) for item in items)
        if set(items) & set(script["greedy"]):
            self.time.later(seconds / 2, self._exhaust_memory, assignment.key)
        self.time.later(seconds, self._exit, assignment.key, outcome, seconds)

    def _start_next(self, lane):
        """Start the lane's next job, if it has one and is free. Return whether one was started."""
        busy = lane in self.running or lane in self._lane_of.values()
        key = next((key for key, (its_lane, _) in self.held.items() if its_lane == lane), None)
        if busy or key is None or not self.agent_alive:
            return False
        self._lane_of[key] = lane
        self._start(self.held.pop(key)[1])
        return True

    def _expire(self, assignment):
        if self.held.get(assignment.key, (None, None))[1] is assignment:
            del self.held[assignment.key]
            self.time.later(0, self._retry, self._number)

    def _finish_setup(self):
        if self.plan.setup == "broken":
            self.state = ReplicaState(phase="failed", failure="setup", reason="setup exited with code 1.")
        else:
            self.state = ReplicaState(phase="ready", port=80 if self.plan.service else None)
        self._exchange()

    def _exit(self, key, outcome, seconds=None):
        if (assignment := self.running.pop(key, None)) is not None:
            self.world.referee.exited(assignment, outcome)
            exit_code = {"succeeded": 0, "failed": 1, "stopped": 143}[outcome]
            self._ended[key] = Ending(
                key=key, outcome=outcome, exit_code=exit_code, result=json.dumps(key), seconds=seconds
            )
            if self._start_next(self._lane_of.pop(key, key)):
                self.time.later(GATHER_SECONDS, self._retry, self._number)
            else:
                self._exchange()
