import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.deploy.compose import ROOT


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd")
def test_systemd_has_no_complaint_about_the_unit(tmp_path):
    text = (ROOT / "deploy/systemd/warmfleet.service").read_text()
    unit = tmp_path / "warmfleet.service"
    unit.write_text(text.replace("/opt/warmfleet/bin", str(Path(sys.executable).parent)))
    done = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
    assert [line for line in done.stderr.splitlines() if "warmfleet" in line] == []
    assert done.returncode == 0, done.stderr
