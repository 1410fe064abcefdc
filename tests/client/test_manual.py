import asyncio
import re
from pathlib import Path


def test_the_manuals_examples_run(controller, monkeypatch, capsys):
    monkeypatch.setenv("WARMFLEET_URL", controller.url)
    monkeypatch.setenv("WARMFLEET_TOKEN", controller.token)
    manual = (Path(__file__).parents[2] / "docs/client.md").read_text()
    names = {}
    for example in re.findall(r"```python\n(.*?)```", manual, re.DOTALL):
        exec(example, names)
    assert asyncio.run(names["show"](names["job"].id)).result == 42
    assert capsys.readouterr().out == "SUCCEEDED 42 hello\n\nhello\n"
