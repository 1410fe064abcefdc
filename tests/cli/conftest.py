import io
import json
from dataclasses import dataclass

import pytest

from warmfleet.cli import main


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def rows(self):
        return [line.split() for line in self.out.splitlines()]


@pytest.fixture
def run(capsys, monkeypatch):
    """Run a command in this process, and check its exit status."""
    monkeypatch.setenv("WARMFLEET_DEBUG", "1")

    def run(*words, status=0, typed=""):
        monkeypatch.setattr("sys.stdin", io.StringIO(typed))
        outcome = Outcome(main([str(word) for word in words]), *capsys.readouterr())
        assert outcome.status == status, outcome
        return outcome

    return run


@pytest.fixture
def connected(controller, monkeypatch):
    monkeypatch.setenv("WARMFLEET_URL", controller.url)
    monkeypatch.setenv("WARMFLEET_TOKEN", controller.token)


@pytest.fixture
def spec_file(tmp_path):
    def write(spec):
        path = tmp_path / "spec.yaml"
        path.write_text(spec if isinstance(spec, str) else json.dumps(spec))
        return path

    return write
