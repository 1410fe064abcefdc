"""Shell completion, driven by bash through the function that argcomplete registers."""

import os
import subprocess
import sysconfig

import pytest

from warmfleet.home import Home

# What readline does when Tab is pressed at the end of the line in $1.
PRESS_TAB = """
eval "$(register-python-argcomplete warmfleet)"
[[ $(complete -p warmfleet) =~ -F\\ ([^ ]+) ]]
COMP_LINE=$1 COMP_POINT=${#1} COMP_TYPE=9
"${BASH_REMATCH[1]}" warmfleet
printf '%s\\n' "${COMPREPLY[@]}"
"""


@pytest.mark.parametrize(
    ("line", "completions"),
    [
        ("warmfleet j", {"jobs"}),
        ("warmfleet serve up", {"up", "update"}),
        ("warmfleet jobs launch --pr", {"--priority"}),
        ("warmfleet serve update api spec.yaml --mode b", {"blue_green"}),
        ("warmfleet validate sp", {"spec.yaml"}),
    ],
)
def test_tab_completes_and_starts_nothing(spec_file, line, completions):
    environment = {**os.environ, "PATH": f"{sysconfig.get_path('scripts')}{os.pathsep}{os.environ['PATH']}"}
    command = ["bash", "-c", PRESS_TAB, "bash", line]
    offered = subprocess.check_output(command, env=environment, cwd=spec_file("").parent, text=True)
    assert set(offered.split()) == completions
    assert not Home.locate().path.exists()
