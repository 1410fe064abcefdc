"""What every backend must do, as tests. To hold one to it, subclass `BackendContract` in a test module.

The replicas run the real agent, which dials a scripted peer. Whether their processes are alive is judged from outside,
by a connection that each holds open to the test, so the same tests serve processes, pods and machines.
"""

import asyncio
import contextlib
import itertools
import secrets
import shlex
import socket
import threading
import time

import pytest

from tests.agent.peer import Peer
from tests.support.waiting import wait_until
from warmfleet.backends.base import BackendContext, BackendError, Launch
from warmfleet.home import Home
from warmfleet.model.spec import Resources, Spec
from warmfleet.settings import Settings

_STUBBORN = """
import os, signal, socket, sys
signal.signal(signal.SIGTERM, signal.SIG_IGN)
os.setsid()
connection = socket.create_connection((sys.argv[1], int(sys.argv[2])))
connection.recv(1)
"""


class Replica:
    """What a controller would remember of one."""

    def __init__(self, name, line):
        self.name, self.line, self.handle, self.log = name, line, {}, []


class Rig:
    """A backend on an event loop of its own, called as a controller would call it."""

    def __init__(self, contract, folder, peer):
        self.peer = peer
        self.changed = threading.Event()
        self.replicas = {}
        self._contract = contract
        self._numbers = itertools.count(1)
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        home = Home(folder)
        home.create()
        self.context = BackendContext(secrets.token_hex(4), contract.settings(), home, peer.url, None, self.changed.set)
        self.backend = self.call(self._make())

    async def _make(self):
        return self._contract.make_backend(self.context)

    def submit(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop)

    def call(self, coroutine):
        return self.submit(coroutine).result(self._contract.patience)

    def restart(self):
        """Forget all but what the controller stores."""
        self.call(self.backend.close())
        self.backend = self.call(self._make())

    def new(self, **plan):
        line = self.peer.expect(shared_machine=self.backend.shared_machine, **plan)
        replica = Replica(f"wf-{self.context.controller_id}-1-{next(self._numbers)}", line)
        self.replicas[replica.name] = replica
        return replica

    async def launching(self, replica, resources=None):
        async def save(handle):
            replica.handle = dict(handle)

        resources = resources or self._contract.resources()
        launch = Launch(
            name=replica.name,
            fleet_name="A fleet's name: $(any) text/é",
            token=replica.line.token,
            spec=Spec(resources=(resources,)),
            choices=(resources,),
            handle=replica.handle,
            save=save,
            log=replica.log.append,
        )
        launched = await self.backend.launch(launch)
        replica.handle = dict(launched.handle)
        return launched

    def launch(self, replica, resources=None):
        return self.call(self.launching(replica, resources))

    def ready(self, resources=None, **plan):
        replica = self.new(**plan)
        self.launch(replica, resources)
        replica.line.phase("ready", timeout=self._contract.patience)
        return replica

    def states(self, *known):
        """Those given count as silent, so that the answer about them is fresh."""
        handles = {replica.name: replica.handle for replica in known}
        return {name: seen.state for name, seen in self.call(self.backend.list(handles, list(handles))).items()}

    def until_state(self, replica, *states):
        what = f"{replica.name} to be {states}"
        wait_until(lambda: self.states(replica).get(replica.name) in states, self._contract.patience, what)

    def stop(self, replica, grace=1):
        self.call(self.backend.stop(replica.name, replica.handle, grace))
        self.replicas.pop(replica.name, None)

    def close(self):
        try:
            for replica in list(self.replicas.values()):
                self.stop(replica, grace=0)
            self.call(self.backend.close())
        finally:
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()


class Witness:
    """Tells whether a process that has left its session and ignores SIGTERM is still alive."""

    def __init__(self, host, patience):
        self._listener = socket.create_server((host, 0))
        self._listener.settimeout(patience)
        self._connection = None
        self.script = f"python3 -c {shlex.quote(_STUBBORN)} {host} {self._listener.getsockname()[1]} &\n"

    def meet(self):
        self._connection = self._listener.accept()[0]

    def alive(self, allowing=0.001):
        self._connection.settimeout(allowing)
        try:
            return self._connection.recv(1) != b""
        except TimeoutError:
            return True
        except ConnectionResetError:
            return False

    def close(self):
        self._listener.close()
        if self._connection:
            self._connection.close()


class BackendContract:
    host = "127.0.0.1"  # this machine, as replicas reach it
    patience = 60  # seconds, for any one call or wait
    network_delay = 0.001  # seconds until a dead process's connection is seen to close
    settle_seconds = 0.3  # how long a cancelled launch might go on working behind our back
    notices_exits = True  # it calls `context.changed` when an agent exits, without being asked to `list`

    def make_backend(self, context):
        raise NotImplementedError

    def settings(self):
        return Settings()

    def resources(self):
        return Resources()

    def kill_agent(self, rig, replica):
        """End the agent without warning and without the backend's help, as a crash or an eviction would."""
        raise NotImplementedError

    @pytest.fixture
    def make_rig(self, tmp_path):
        with contextlib.ExitStack() as stack:
            peer = stack.enter_context(contextlib.closing(Peer(self.host)))
            yield lambda: stack.enter_context(contextlib.closing(Rig(self, tmp_path / "home", peer)))

    @pytest.fixture
    def rig(self, make_rig):
        return make_rig()

    @pytest.fixture
    def witness(self):
        with contextlib.closing(Witness(self.host, self.patience)) as witness:
            yield witness

    def test_a_plain_spec_is_accepted(self, rig):
        assert rig.backend.check(Spec(run="true"), self.resources()) == []

    def test_a_replica_works_is_listed_and_stops_for_good(self, rig, witness):
        replica = rig.ready(setup=witness.script)
        witness.meet()
        rig.until_state(replica, "running")
        ending = replica.line.run('env; echo 7 > "$WARMFLEET_RESULT"')
        assert ending.result.strip() == "7"
        assert replica.line.token not in replica.line.log(ending.key) + "".join(replica.log) + str(replica.handle)
        assert replica.line.execute("sh", "-c", "echo plain; exit 3") == (3, "plain\n")
        assert replica.line.execute("sh", "-c", "echo $TERM > /dev/tty", terminal="vt100") == (0, "vt100\r\n")
        assert witness.alive()

        rig.stop(replica)
        assert not witness.alive(self.network_delay)
        assert rig.states(replica) == {}
        rig.stop(replica)

    def test_stopping_what_never_was_succeeds(self, rig):
        rig.stop(rig.new())
        assert rig.states() == {}

    def test_launching_again_finds_the_same_replica_even_with_no_handle(self, rig):
        replica = rig.ready()
        rig.launch(replica)
        rig.restart()
        replica.handle = {}
        rig.launch(replica)
        assert replica.line.run("true").outcome == "succeeded"
        assert list(rig.states(replica)) == [replica.name]
        assert len(replica.line.sessions) == 1

    def test_a_replica_outlives_its_controller_and_is_found_and_stopped_by_name_alone(self, rig, witness):
        replica = rig.ready(setup=witness.script)
        witness.meet()
        rig.until_state(replica, "running")
        rig.restart()
        assert rig.states() == {replica.name: "running"}
        assert witness.alive()
        replica.handle = {}
        rig.stop(replica)
        assert not witness.alive(self.network_delay)
        assert rig.states() == {}

    def test_a_killed_agent_is_noticed_and_stop_leaves_none_of_its_jobs(self, rig, witness):
        replica = rig.ready()
        rig.until_state(replica, "running")
        replica.line.start(witness.script + "wait")
        witness.meet()
        rig.changed.clear()
        self.kill_agent(rig, replica)
        if self.notices_exits:
            assert rig.changed.wait(self.patience)
        rig.until_state(replica, "ended", None)
        rig.stop(replica)
        assert not witness.alive(self.network_delay)
        assert len(replica.line.sessions) == 1

    @pytest.mark.parametrize("after", [0, 0.02, 0.2])
    def test_a_launch_that_is_cut_short_leaves_nothing_once_stopped(self, rig, after):
        replica = rig.new()

        async def interrupt():
            launching = asyncio.create_task(rig.launching(replica))
            await asyncio.sleep(after)
            launching.cancel()
            with contextlib.suppress(asyncio.CancelledError, BackendError):
                await launching

        rig.call(interrupt())
        rig.stop(replica, grace=0)
        time.sleep(self.settle_seconds)  # nothing is to happen, so there is no condition to wait for
        rig.restart()
        assert rig.states() == {}

    def test_another_controller_s_replicas_are_not_listed(self, make_rig):
        ours, theirs = make_rig(), make_rig()
        replica = theirs.ready()
        assert ours.states() == {}
        assert list(theirs.states()) == [replica.name]
