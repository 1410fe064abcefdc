"""What the agent does where its user's rights end."""

import os
import subprocess
import sys

import pytest

from warmfleet.agent.errors import AgentError
from warmfleet.agent.files.redirects import MountRedirects

OUTRANKED = """
import asyncio, os
from warmfleet.system import tags
from warmfleet.agent.errors import AgentError
from warmfleet.agent.processes.trees import ProcessTrees

async def main():
    trees = ProcessTrees(tags.for_replica(os.urandom(8)))
    tree, (reader, writer) = trees.create(), os.pipe()
    trees.spawn(tree, ["/bin/sh", "-c", "read line <&3"], {}, "/", 2, reader)
    os.setuid(65534)
    try:
        await trees.kill([tree], 0.1)
    except AgentError as error:
        print(error)
    await trees.kill_all(0.1)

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
    redirects, wanted = MountRedirects(str(tmp_path / "own"), may_use_sudo), closed / "my data"
    place = redirects.real_path(str(wanted))
    assert redirects.real_path(str(tmp_path / "open")) == str(tmp_path / "open")
    if may_use_sudo:
        redirects.link(place)
        os.mkdir(place)
        assert wanted.samefile(place)
        assert redirects.real_path(str(wanted / "inner")) == f"{place}/inner"
    else:
        with pytest.raises(AgentError, match="Mount it under ~/"):
            redirects.link(place)
