import os
import signal

from tests.backends.contract import BackendContract
from warmfleet.backends.local import LocalBackend


class TestContract(BackendContract):
    def make_backend(self, context):
        return LocalBackend(context)

    def kill_agent(self, rig, replica):
        os.kill(replica.handle["pid"], signal.SIGKILL)
