"""The fork server: a resident process that imports Airflow once, and forks a supervisor for each workload.

It answers on descriptor 3 with one line of JSON, which has a `reason` if Airflow could not be loaded. After that, each
message from the agent holds a process tag and two descriptors: a channel for one workload, and the job's log.

The fork tags itself, writes an empty line to the channel, and only then is sent its request. So a workload never runs
in a process that the agent could not find, and its token is never in the server's memory. The fork's last act is to
write a line of JSON with the fields of the job's ending.
"""

from __future__ import annotations

import gc
import json
import os
import select
import socket
import traceback
from typing import Any, NoReturn

from ..isolation.ownership import tag_process
from ..usage import CallMeter
from . import loading, supervising

_CONTROL = 3
_TAG_DIGITS = 19
_REAP_SECONDS = 5


def main() -> None:
    loading.borrow_schedulers_python()
    control = socket.socket(fileno=os.dup(_CONTROL))  # the copy is not inherited by programs
    os.close(_CONTROL)
    try:
        loading.load_airflow()
    except loading.WrongAirflowError as error:
        _send(control, {"reason": str(error)})
    except Exception:
        _send(control, {"reason": f"The worker cannot load Airflow.\n{traceback.format_exc()}"})
    else:
        # A collection in a fork would otherwise write to, and so copy, every page that holds an object.
        gc.freeze()
        _send(control, {})
        _serve(control)
    # A thread that a plugin started must not keep this process alive.
    os._exit(0)


def _serve(control: socket.socket) -> None:
    """Fork for each message, until the agent closes its end."""
    forks: set[int] = set()
    while True:
        asked = select.select([control], [], [], _REAP_SECONDS if forks else None)[0]
        forks = {pid for pid in forks if not os.waitpid(pid, os.WNOHANG)[0]}
        if not asked:
            if not forks:
                loading.empty_log_folder()
            continue
        tag, descriptors, _, _ = socket.recv_fds(control, _TAG_DIGITS, 2)
        if not tag:
            return
        if pid := os.fork():
            forks.add(pid)
            for descriptor in descriptors:
                os.close(descriptor)
        else:
            control.close()
            _run_fork(tag.decode(), *descriptors)


def _run_fork(tag: str, channel_descriptor: int, log_descriptor: int) -> NoReturn:
    try:
        os.setpgid(0, 0)
        tag_process(tag)
        os.dup2(log_descriptor, 1)
        os.dup2(log_descriptor, 2)
        os.close(log_descriptor)
        channel = socket.socket(fileno=channel_descriptor)
        channel.set_inheritable(False)
        # The agent learns of this process's death from the channel's end, which no descendant may hold up.
        os.register_at_fork(after_in_child=channel.close)
        channel.sendall(b"\n")
        with channel.makefile("rb") as requests:
            request = requests.readline()
        if request.endswith(b"\n"):
            meter = CallMeter()
            ending = supervising.run(json.loads(request))
            _send(channel, {**ending, "usage": meter.usage()})
    except ConnectionError:
        pass  # the job has been stopped
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(0)


def _send(channel: socket.socket, message: dict[str, Any]) -> None:
    channel.sendall(json.dumps(message).encode() + b"\n")
