"""Send one readiness probe."""

from __future__ import annotations

import contextlib
import json
import socket
import string
import time
from http.client import HTTPConnection, HTTPException
from typing import Any
from urllib.parse import quote

from warmfleet.agent.errors import AgentError

REFUSED = "the connection was refused"
_BLOCK_BYTES = 64 * 1024


def send(probe: dict[str, Any], host: str, port: int) -> str | None:
    """Return None if the probe passes, and otherwise what went wrong. This call blocks."""
    timeout = probe["timeout_seconds"]
    headers = {name: value.encode() for name, value in probe["headers"].items()}
    body = None
    if probe["post_data"] is not None:
        body = json.dumps(probe["post_data"]).encode()
        if "content-type" not in map(str.lower, headers):
            headers["Content-Type"] = b"application/json"
    connection = HTTPConnection(host, port, timeout=timeout)
    deadline = time.monotonic() + timeout
    try:
        try:
            connection.request(
                "GET" if body is None else "POST", quote(probe["path"], string.punctuation), body, headers
            )
        except ValueError:
            # The error's own message quotes the header, which may be a secret.
            raise AgentError("A header of readiness_probe holds a character that HTTP forbids.") from None
        with connection.getresponse() as response:
            # Hanging up on an unread body would fill the server's log with broken pipes.
            with contextlib.suppress(OSError, HTTPException):
                while time.monotonic() < deadline and response.read1(_BLOCK_BYTES):
                    pass
            return None if response.status == 200 else f"it answered HTTP {response.status}"
    except ConnectionRefusedError:
        return REFUSED
    except socket.timeout:
        return f"it did not answer within {timeout:g} s"
    except (OSError, HTTPException) as error:
        return f"the request failed ({type(error).__name__})"
    finally:
        connection.close()
