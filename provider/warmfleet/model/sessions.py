"""The messages of a session, in which a caller runs a command beside a job or inside a replica.

The controller only relays. It holds the caller's latest `CallerState` and the agent's latest `CommandState`, and gives
each side the other's. Each side repeats its bytes until the other says that it has them, so a message may be lost or
repeated. A session is never stored: it ends when its caller falls silent, and when the controller restarts.
"""

from typing import Annotated

from pydantic import Field, model_validator

from warmfleet.model.base import Count, Frozen, Report
from warmfleet.model.limits import MAX_WAIT_SECONDS
from warmfleet.system.outbox import WINDOW_BYTES

SILENCE_SECONDS = 15  # a caller that sends nothing for this long has gone

Word = Annotated[str, Field(max_length=100_000, pattern=r"^[^\x00]*$")]
Cells = Annotated[int, Field(ge=0, le=65535)]


class OpenSession(Frozen):
    """Where to run a command: beside a job's node, or in a fleet's replica."""

    job_id: Count | None = None
    rank: Count = 0
    fleet_id: str | None = None
    replica_id: Count | None = None
    command: Annotated[tuple[Word, ...], Field(max_length=10_000)] = ()  # empty for a shell
    terminal: Word | None = None  # the value of TERM, to give the command a terminal

    @model_validator(mode="after")
    def _one_place(self) -> "OpenSession":
        if not (self.job_id is None) == (self.fleet_id is not None) == (self.replica_id is not None):
            raise ValueError("give either job_id, or fleet_id and replica_id")
        return self


class Session(Report):
    """A session that has been opened. Its command starts with the caller's first `CallerState`."""

    id: str
    controller_id: str


class Chunk(Report):
    """The bytes of a stream that the other side has not confirmed yet, as `Outbox.chunk` writes them."""

    offset: Count = 0
    data: Annotated[str, Field(max_length=2 * WINDOW_BYTES, pattern=r"^[A-Za-z0-9+/]*={0,2}$")] = ""  # base64


class CallerState(Report):
    """The caller's side of a session."""

    number: Count  # rises with every change
    stdin: Chunk = Chunk()
    stdin_closed: bool = False  # no byte follows `stdin`
    stdout_received: Count = 0
    stderr_received: Count = 0
    size: tuple[Cells, Cells] | None = None  # the terminal's rows and columns


class CommandState(Report):
    """The agent's side of a session. A terminal has no separate `stderr`."""

    number: Count = 0  # rises with every change
    caller_number: Count = 0  # of the latest `CallerState` that the agent has
    stdin_received: Count = 0
    stdout: Chunk = Chunk()
    stderr: Chunk = Chunk()
    exit_code: Count | None = None  # set once no process is left, and no byte follows the chunks
    error: str | None = None  # why the command could not run, or was cut short


class ExchangeSession(Frozen):
    """Give the caller's state, if it has changed, and wait for a `CommandState` whose number is above `after`.

    If none comes, the answer leaves out the output, which the caller has already.
    """

    state: CallerState | None = None
    after: Count = 0
    wait: Annotated[float, Field(ge=0, le=MAX_WAIT_SECONDS)] = 0


class SessionOrder(Report):
    """A session that the agent must be running. It ends any session that its orders no longer list."""

    id: str
    key: str | None  # of the attempt whose folder and variables it gets
    command: tuple[str, ...]
    terminal: str | None
    caller: CallerState
