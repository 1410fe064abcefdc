"""The examples of docs/authoring.md, each of which names its file in its first line."""

import re
from pathlib import Path

MANUAL = (Path(__file__).parents[2] / "docs/authoring.md").read_text()
EXAMPLES = dict(re.findall(r"^```\w+\n# dags/(\S+)\n(.*?)^```$", MANUAL, re.DOTALL | re.MULTILINE))


def write_documented_dags(folder):
    for name, text in EXAMPLES.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
