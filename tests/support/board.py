import shlex

from tests.support.waiting import wait_until


class Board:
    """A folder through which jobs say what they did, and wait to be told to go on."""

    def __init__(self, folder):
        self.folder = folder

    def say(self, word):
        return f"echo {word} >> {shlex.quote(str(self.folder / 'said'))}"

    def hold(self, gate, then="true"):
        path = shlex.quote(str(self.folder / f"gate-{gate}"))
        return f"{self.say(gate)}; until [ -e {path} ]; do sleep 0.02; done; {then}"

    def open(self, gate):
        (self.folder / f"gate-{gate}").touch()

    @property
    def said(self):
        path = self.folder / "said"
        return path.read_text().split() if path.exists() else []

    def wait_for(self, word, times=1):
        wait_until(lambda: self.said.count(word) >= times, what=f"a job to say {word}")
