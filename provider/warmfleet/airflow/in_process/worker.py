"""Runs one job after another in this process, as a worker of a pool would."""

import asyncio
import bdb
import contextlib
import inspect
import json
import os
import subprocess
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic_core import from_json

from warmfleet.airflow.in_process.files import Files
from warmfleet.airflow.xcoms.values import find_class
from warmfleet.model.limits import MAX_RESULT_BYTES
from warmfleet.model.requests import FunctionCall
from warmfleet.model.spec import Spec
from warmfleet.runtime.values import Decoder, EncodingError
from warmfleet.runtime.values.calls import encode_result
from warmfleet.runtime.values.nodes import fill_in_digest, nodes_in


@dataclass(frozen=True)
class LocalFunction:
    """The user's own function and loaders. A worker gets copies from source, in which no mock would be seen."""

    function: Callable[..., Any]
    warm: Mapping[str, Callable[[], Any]]


@dataclass(frozen=True)
class Work:
    """What one job runs. For a batch's job, `item` holds its one argument."""

    spec: Spec
    call: FunctionCall | None
    local: LocalFunction | None
    item: tuple[Any, ...] = ()
    item_encoded: bool = False
    item_index: int = 0


@dataclass(frozen=True)
class Outcome:
    exit_code: int = 0
    result: Any = None
    encoded: bool = False
    reason: str | None = None
    log: str = ""


@dataclass
class Worker:
    """The one worker of a pool, with its workdir and its warm values. Its `setup` and `requirements` are left out."""

    files: Files
    spec: Spec
    _folder: Path = field(init=False)
    _warm: dict[object, Any] = field(default_factory=dict, init=False)
    _loop: asyncio.AbstractEventLoop | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        self._folder = Path(self.files.new_folder())
        self.files.link_into(self._folder, self.spec)

    def run(self, job_id: int, attempt: int, work: Work) -> Outcome:
        outputs = self.files.outputs_of(job_id)
        outputs.mkdir()
        envs = {
            **self.spec.envs | self.spec.secrets | work.spec.envs | work.spec.secrets,
            "WARMFLEET_REPLICA_ID": "1",
            "WARMFLEET_JOB_ID": str(job_id),
            "WARMFLEET_ATTEMPT": str(attempt),
            "WARMFLEET_OUTPUTS": os.fspath(outputs),
            **({"WARMFLEET_ITEM_INDEX": str(work.item_index)} if work.item else {}),
        }
        with _as_on_a_worker(self._folder_for(work.spec), envs):
            return self._run_command(work) if work.call is None else self._call(job_id, work)

    def close(self) -> None:
        if self._loop is not None:
            self._loop.close()

    def _folder_for(self, spec: Spec) -> Path:
        """Return a job's working folder, which is the pool's unless the job brings files."""
        if spec.workdir is None and not spec.file_mounts:
            return self._folder
        folder = Path(self.files.new_folder())
        mounts = self.spec.file_mounts | spec.file_mounts
        self.files.link_into(folder, Spec(workdir=spec.workdir or self.spec.workdir, file_mounts=mounts))
        return folder

    def _run_command(self, work: Work) -> Outcome:
        file = Path(self.files.new_folder(), "result")
        envs = {"WARMFLEET_RESULT": os.fspath(file)}
        for item in work.item:
            envs["WARMFLEET_ITEM"] = item if isinstance(item, str) else json.dumps(item, separators=(",", ":"))
        done = subprocess.run(
            ["bash", "-c", "--", work.spec.run or ""],
            env=os.environ | envs,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        log = done.stdout.decode(errors="replace")
        if done.returncode:
            return Outcome(done.returncode, reason=f"The command exited with code {done.returncode}.", log=log)
        try:
            return Outcome(result=from_json(file.read_bytes(), allow_inf_nan=False) if file.exists() else None, log=log)
        except ValueError as error:
            return Outcome(1, reason=f"The result is not valid JSON: {error}.", log=log)

    def _call(self, job_id: int, work: Work) -> Outcome:
        assert work.call is not None
        assert work.local is not None
        decoder = Decoder(find_class, self.files.locate, self.files.new_folder)
        stage = "The function"
        try:
            item = _arrived(work.item, decoder, work.item_encoded)
            args = _arrived(work.call.args, decoder, work.call.encoded)
            kwargs = {name: _arrived(each, decoder, work.call.encoded) for name, each in work.call.kwargs.items()}
            for name, loader in work.local.warm.items():
                stage = f"The warm loader of {name!r}"
                key = (loader, repr(work.spec.envs | work.spec.secrets))
                if key not in self._warm:
                    self._warm[key] = self._awaited(loader())
                kwargs[name] = self._warm[key]
            stage = "The function"
            chunk_size = len(item[0]) if item and isinstance(item[0], list) else None
            return self._returned(job_id, self._awaited(work.local.function(*item, *args, **kwargs)), chunk_size)
        except bdb.BdbQuit:
            raise
        except SystemExit as error:
            code = 0 if not error.code else error.code % 256 or 1 if isinstance(error.code, int) else 1
            return Outcome(code, reason=f"{stage} called sys.exit({error.code!r})." if code else None)
        except Exception as error:
            text, summary = traceback.format_exc(), "".join(traceback.format_exception_only(error)).strip()
            return Outcome(1, reason=f"{stage} raised {summary}\n\n{text.rstrip()}", log=text)

    def _returned(self, job_id: int, value: Any, chunk_size: int | None) -> Outcome:
        outputs = self.files.outputs_of(job_id)
        try:
            data = json.loads(encode_result(value, os.fspath(outputs), job_id, MAX_RESULT_BYTES, chunk_size))
        except EncodingError as error:
            return Outcome(1, reason=f"The function's {error}")
        fill_in_digest(data, outputs.name)
        return Outcome(result=data, encoded=any(nodes_in(data)))

    def _awaited(self, value: Any) -> Any:
        if not inspect.iscoroutine(value):
            return value
        # One loop for all calls, since a client that a loader made is bound to its loop.
        self._loop = self._loop or asyncio.new_event_loop()
        return self._loop.run_until_complete(value)


def _arrived(data: Any, decoder: Decoder, encoded: bool) -> Any:
    """Return a value as a worker would have it, which is a copy that has been through JSON."""
    data = json.loads(json.dumps(data))
    return decoder.decode(data) if encoded else data


@contextlib.contextmanager
def _as_on_a_worker(folder: Path, envs: Mapping[str, str]) -> Iterator[None]:
    """Give this process a job's variables and working folder, and take them back afterwards."""
    environment, cwd = dict(os.environ), os.getcwd()
    os.environ.update(envs)
    os.chdir(folder)
    sys.path.insert(0, os.fspath(folder))
    try:
        yield
    finally:
        with contextlib.suppress(ValueError):
            sys.path.remove(os.fspath(folder))
        os.chdir(cwd)
        os.environ.clear()
        os.environ.update(environment)
