"""The part of an agent's exchange that concerns held jobs. `jobs/lanes.py` decides which jobs those are."""

from dataclasses import dataclass

from warmfleet.controller.exchanges.assignments import Assignments
from warmfleet.controller.jobs.attempts import Attempts
from warmfleet.controller.jobs.lanes import Lanes
from warmfleet.controller.state.entities import Allocation, Lane, Replica
from warmfleet.controller.state.event_log import describe_error
from warmfleet.model.agent_protocol import AgentReport, Run
from warmfleet.policy.pace import HOLD_SECONDS
from warmfleet.store.files import LostFileError


@dataclass(eq=False)
class RunOrders:
    """Both methods need the agent's latest report to this run of the controller, since an older one proves nothing."""

    _attempts: Attempts
    _lanes: Lanes
    _assignments: Assignments

    def take_report(self, replica: Replica, report: AgentReport) -> None:
        """Record which held jobs have started, and take back those that the agent has dropped or never got."""
        running, held = set(report.running), set(report.held)
        for allocation in [each for each in replica.allocations.values() if each.attempt.held and each.key not in held]:
            if allocation.key in running:
                self._attempts.begin_held(allocation.job)
            elif not allocation.unsent:
                self._attempts.take_back(allocation)

    def orders(self, replica: Replica, report: AgentReport) -> tuple[tuple[Run, ...], tuple[str, ...]]:
        """Return the runs to send, and the keys of the held jobs to recall."""
        runs, recall = [], []
        for lane in list(replica.lanes.values()):
            if lane.allocations and self._lanes.must_yield(lane):
                recall += [key for key in report.held if key in lane.allocations]
                wanted = False
            else:
                wanted = True
            unsent = [each for each in lane.allocations.values() if each.unsent and each.attempt.held]
            for allocation in unsent:
                allocation.unsent = False
                if allocation.attempt.stopping or not wanted:
                    self._attempts.take_back(allocation)
            if unsent and (run := self._run_of(lane, [each for each in unsent if not each.node.ended])):
                runs.append(run)
        return tuple(runs), tuple(recall)

    def _run_of(self, lane: Lane, allocations: list[Allocation]) -> Run | None:
        if not allocations:
            return None
        task = allocations[0].job.definition.task()
        common, parts, unread = None, [], self._assignments.parts_for(allocations, task)
        for allocation in allocations:
            try:
                common = common or self._assignments.assignment_for(allocation, task)
                parts.append(next(unread))
            except (OSError, ValueError, LostFileError) as error:
                self._attempts.begin_held(allocation.job, 0)
                reason = f"It could not be sent to its worker: {describe_error(error)}"
                self._attempts.end_node(allocation, "error", reason)
                # That may have stopped their batch. The next report takes them back, as they are not in it.
                return None
        assert common is not None
        return Run(lane=lane.name, hold_seconds=HOLD_SECONDS, common=common, jobs=tuple(parts))
