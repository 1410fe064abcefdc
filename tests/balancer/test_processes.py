"""Real balancer processes, whose controller never answers."""

import asyncio
import socket

import psutil
import pytest

from tests.support.processes import processes_under
from warmfleet.controller.fleets.balancer_processes import BalancerProcesses, PortError
from warmfleet.home import Home
from warmfleet.settings import Settings

TOKEN = "marker-5c1e"


class Machine:
    def __init__(self, folder, silent_port):
        self.home = Home(folder)
        self.url = f"http://127.0.0.1:{silent_port}"
        self.exits = asyncio.Queue()
        self.managers = []

    def manager(self, **settings):
        def exited(*arguments):
            self.exits.put_nowait(arguments)

        self.managers.append(BalancerProcesses(self.home, Settings(**settings), self.url, None, exited))
        return self.managers[-1]

    def balancers(self):
        return processes_under(self.home.balancers)

    def run(self, scenario):
        async def run_and_clean_up():
            try:
                await asyncio.wait_for(scenario, 120)
            finally:
                for manager in self.managers:
                    for fleet_id in manager.fleet_ids():
                        await manager.stop(fleet_id)
                    await manager.close()

        asyncio.run(run_and_clean_up())
        assert self.balancers() == []


@pytest.fixture
def taken():
    with socket.create_server(("127.0.0.1", 0)) as listening:
        yield listening.getsockname()[1]


@pytest.fixture
def machine(tmp_path, taken):
    return Machine(tmp_path, taken)


def listening_ports(process):
    return {connection.laddr.port for connection in process.net_connections() if connection.status == "LISTEN"}


def test_start_and_stop_can_be_repeated(machine):
    async def scenario():
        manager = machine.manager()
        first, second = await asyncio.gather(*(manager.start("f", TOKEN, None, None, ()) for _ in range(2)))
        [process] = machine.balancers()
        assert first == second
        assert listening_ports(process) == {first.main, first.preview}
        assert {connection.laddr.ip for connection in process.net_connections()} == {"127.0.0.1"}
        assert manager.fleet_ids() == {"f"}
        await asyncio.gather(manager.stop("f"), manager.stop("f"), manager.stop("unknown"))
        assert not psutil.pid_exists(process.pid)
        assert not listening_ports(psutil.Process()) & {first.main, first.preview}
        assert manager.fleet_ids() == set()
        assert machine.exits.empty()

    machine.run(scenario())


def test_a_balancer_gets_no_secret_by_argument_variable_or_file(machine, monkeypatch):
    monkeypatch.setenv("WARMFLEET_SECRET_KEY", TOKEN)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", TOKEN)

    async def scenario():
        await machine.manager().start("f", TOKEN, None, None, ())
        [process] = machine.balancers()
        files = [path.read_text() for path in machine.home.balancers.glob("*/*")]
        assert TOKEN not in repr([process.cmdline(), process.environ(), files])

    machine.run(scenario())


def test_a_death_is_told_and_the_port_keeps_listening(machine):
    async def scenario():
        manager = machine.manager()
        ports = await manager.start("f", TOKEN, None, None, ())
        [process] = machine.balancers()
        process.kill()
        assert await machine.exits.get() == ("f", "")
        socket.create_connection(("127.0.0.1", ports.main)).close()
        assert await manager.start("f", TOKEN, ports.main, ports.preview, ()) == ports
        assert machine.balancers()[0].pid != process.pid

    machine.run(scenario())


def test_the_next_controller_adopts_a_balancer_whose_ports_it_never_stored(machine):
    async def scenario():
        before = machine.manager()
        ports = await before.start("f", TOKEN, None, None, ())
        [process] = machine.balancers()
        await before.close()
        after = machine.manager()
        assert await after.start("f", TOKEN, None, None, ()) == ports
        assert machine.balancers() == [process]
        process.kill()
        assert (await machine.exits.get())[0] == "f"

    machine.run(scenario())


def test_a_balancer_with_an_outdated_token_is_replaced_on_its_ports(machine):
    async def scenario():
        manager = machine.manager()
        ports = await manager.start("f", "old", None, None, ())
        [old] = machine.balancers()
        assert await manager.start("f", "new", None, None, ()) == ports
        [new] = machine.balancers()
        assert new != old
        assert machine.exits.empty()

    machine.run(scenario())


def test_the_endpoint_can_move_but_not_to_a_taken_port(machine, taken):
    async def scenario():
        manager = machine.manager()
        ports = await manager.start("f", TOKEN, None, None, ())
        [process] = machine.balancers()
        with pytest.raises(PortError, match=f"Port {taken} of 127.0.0.1 is in use"):
            await manager.start("f", TOKEN, taken, ports.preview, ())
        assert machine.balancers() == [process]
        moved = await manager.start("f", TOKEN, ports.preview, ports.preview, ())
        assert moved.main == ports.preview != moved.preview
        assert listening_ports(machine.balancers()[0]) == {moved.main, moved.preview}

    machine.run(scenario())


def test_ports_that_are_taken_or_promised_are_passed_over(machine):
    async def scenario():
        ports = await machine.manager().start("f", TOKEN, None, None, ())
        others = set(range(30001, 31001)) - {ports.main, ports.preview}
        with pytest.raises(PortError, match="No port of 30001-31000 is free"):
            await machine.manager().start("g", TOKEN, None, None, others)

    machine.run(scenario())


def test_a_balancer_that_ignores_sigterm_is_killed(machine):
    async def scenario():
        manager = machine.manager(stop_grace_seconds=0.2)
        await manager.start("f", TOKEN, None, None, ())
        [process] = machine.balancers()
        process.suspend()
        await manager.stop("f")
        assert not psutil.pid_exists(process.pid)

    machine.run(scenario())
