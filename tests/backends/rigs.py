"""Launching whole specs through the contract's rig, for the tests that only one backend needs."""

import contextlib

from tests.agent.peer import Peer
from tests.backends.contract import Rig
from tests.support.waiting import wait_until
from warmfleet.backends.base import Launch
from warmfleet.spec import load_spec


class SpecRig(Rig):
    def __init__(self, contract, folder):
        super().__init__(contract, folder, Peer(contract.host))

    async def launching_spec(self, replica, fields):
        async def save(handle):
            replica.handle = dict(handle)

        spec = load_spec({"run": "true", **fields})
        launch = Launch(
            replica.name, "fleet", replica.line.token, spec, spec.resources, replica.handle, save, replica.log.append
        )
        replica.launched = await self.backend.launch(launch)
        replica.handle = dict(replica.launched.handle)
        return replica

    def start(self, replica=None, /, **fields):
        return self.call(self.launching_spec(replica or self.new(), fields))

    def seen(self, replica, silent=False):
        found = self.call(self.backend.list({replica.name: replica.handle}, [replica.name] if silent else []))
        return found.get(replica.name)

    def until_seen(self, replica, condition, silent=False):
        last = []

        def look():
            last[:] = [self.seen(replica, silent)]
            return last[0] is not None and condition(last[0])

        with contextlib.suppress(AssertionError):
            wait_until(look, self._contract.patience)
        assert last[0] is not None
        assert condition(last[0]), last[0]
        return last[0]

    def close(self):
        with contextlib.closing(self.peer):
            super().close()
