import asyncio
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from warmfleet.backends.processes import ProcessId


@pytest.fixture
def child():
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as child:
        yield child


def test_an_id_survives_being_written_down(child):
    process = ProcessId.of(child.pid)
    assert ProcessId.parse(f"{process}\n") == process
    assert [ProcessId.parse(text) for text in ("", "12", "x y")] == [None] * 3


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_an_id_keeps_the_form_that_the_first_release_stored(child):
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    ticks = Path(f"/proc/{child.pid}/stat").read_text().split()[21]
    assert ProcessId.parse(f"{child.pid} {boot}:{ticks}").alive()


def test_a_later_owner_of_the_pid_is_neither_signalled_nor_waited_for(child):
    earlier = ProcessId(child.pid, "another start time")
    earlier.send(signal.SIGKILL)
    asyncio.run(earlier.wait())
    child.stdin.close()
    assert child.wait() == 0


@pytest.mark.parametrize("descriptors", [True, False])
def test_wait_returns_at_the_exit_and_a_zombie_is_dead(child, monkeypatch, descriptors):
    if not descriptors:
        monkeypatch.delattr("os.pidfd_open", raising=False)
    process = ProcessId.of(child.pid)

    async def kill_while_waiting():
        waiting = asyncio.create_task(process.wait())
        assert not (await asyncio.wait([waiting], timeout=0.05))[0]
        process.send(signal.SIGKILL)
        await waiting

    asyncio.run(kill_while_waiting())
    assert ProcessId.of(child.pid) is None
    assert child.wait() == -signal.SIGKILL
