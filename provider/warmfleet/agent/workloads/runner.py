"""Give each workload its bundle and a fork server, and decide when to start a server and when to end one."""

from __future__ import annotations

import asyncio

from warmfleet.agent.context import ReplicaContext
from warmfleet.agent.link.exchange import Message
from warmfleet.agent.processes.output import OutputPipe
from warmfleet.agent.processes.trees import ProcessTree
from warmfleet.agent.workloads.bundles import BundleCache
from warmfleet.agent.workloads.fork_server import ForkServer

# How long a server is kept once a later workload has needed another, as after a change to a plugin or an option.
_REPLACED_SECONDS = 60


class WorkloadRunner:
    """Runs workloads. Those with the same `warm_key` share a server, and the server that was used last always stays."""

    def __init__(self, context: ReplicaContext) -> None:
        self._context = context
        self._bundles = BundleCache(context.transfers, context.folder)
        self._current: dict[str, ForkServer] = {}  # by `warm_key`
        self._all: set[ForkServer] = set()
        self._latest: ForkServer | None = None
        self._tidying: asyncio.TimerHandle | None = None
        self._stopping: set[asyncio.Future[None]] = set()

    def claim(self, assignment: Message) -> ForkServer:
        """Return the server for a workload. Pass it to `release` once nothing of the workload runs."""
        server = self._current.get(assignment["warm_key"])
        if server is None or not server.usable:
            server = self._current[assignment["warm_key"]] = ForkServer(self._context, assignment)
            self._all.add(server)
        server.users += 1
        self._latest = server
        return server

    async def run(
        self, server: ForkServer, assignment: Message, envs: dict[str, str], tree: ProcessTree, output: OutputPipe
    ) -> Message:
        """Run a workload, and return the fields of the job's ending."""
        # The server has settled Airflow's options, between the scheduler's values and the pool's.
        own = {name: value for name, value in envs.items() if not name.startswith("AIRFLOW__")}
        async with self._bundles.use(assignment.get("workdir")) as folder:
            request = {"workload": assignment["workload"], "envs": own, "bundle_folder": folder}
            return await server.run(request, tree, output)

    def release(self, server: ForkServer) -> None:
        server.users -= 1
        if not server.users and not server.usable:
            self._stop(server)
        if len(self._all) > 1 and self._tidying is None:
            self._tidying = asyncio.get_running_loop().call_later(_REPLACED_SECONDS, self._stop_replaced)

    def _stop_replaced(self) -> None:
        self._tidying = None
        for server in list(self._all):
            if not server.users and server is not self._latest:
                self._stop(server)

    def _stop(self, server: ForkServer) -> None:
        self._all.remove(server)
        self._current = {key: each for key, each in self._current.items() if each is not server}
        stopping = asyncio.ensure_future(server.stop())
        self._stopping.add(stopping)
        stopping.add_done_callback(self._stopping.discard)
