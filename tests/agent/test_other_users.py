"""What the agent does where its user's rights end."""

import os
import subprocess
import sys

import pytest

from warmfleet.agent.errors import AgentError
from warmfleet.agent.stand_ins import StandIns

OUTRANKED = """
import asyncio, os
from warmfleet.agent import marks
from warmfleet.agent.errors import AgentError
from warmfleet.agent.trees import Forest

async def main():
    forest = Forest(marks.for_replica(os.urandom(8)))
    tree, (reader, writer) = forest.plant(), os.pipe()
    forest.spawn(tree, ["/bin/sh", "-c", "read line <&3"], {}, "/", 2, reader)
    os.setuid(65534)
    try:
        await forest.fell([tree], 0.1)
    except AgentError as error:
        print(error)
    await forest.clear(0.1)

asyncio.run(main())
"""


@pytest.mark.skipif(os.geteuid() != 0, reason="needs two users")
def test_a_process_that_may_not_be_signalled_is_named_and_does_not_keep_the_agent_alive():
    said = subprocess.run([sys.executable, "-c", OUTRANKED], capture_output=True, text=True, timeout=60, check=True)
    assert "it may not end process" in said.stdout


@pytest.mark.parametrize("may_use_sudo", [True, False])
def test_a_mount_where_the_user_cannot_write_is_linked_with_sudo_or_refused(tmp_path, monkeypatch, may_use_sudo):
    closed, sudo = tmp_path / "closed", tmp_path / "sudo"
    closed.mkdir()
    sudo.write_text('#!/bin/sh\nshift; exec "$@"\n')
    sudo.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setattr(os, "access", lambda path, mode, access=os.access: path != str(closed) and access(path, mode))
    stand_ins, wanted = StandIns(str(tmp_path / "own"), may_use_sudo), closed / "my data"
    place = stand_ins.place_for(str(wanted))
    assert stand_ins.place_for(str(tmp_path / "open")) == str(tmp_path / "open")
    if may_use_sudo:
        stand_ins.link(place)
        os.mkdir(place)
        assert wanted.samefile(place)
        assert stand_ins.place_for(str(wanted / "inner")) == f"{place}/inner"
    else:
        with pytest.raises(AgentError, match="Mount it under ~/"):
            stand_ins.link(place)
