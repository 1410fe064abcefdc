"""Read the controller's address and the replica's token from the agent's environment."""

from __future__ import annotations

import os
from collections.abc import MutableMapping
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from warmfleet.system.cache import DEFAULT_SIZE_GB, GB

if TYPE_CHECKING:
    import ssl

API_VERSION = 1
_PREFIX = "WARMFLEET_AGENT_"


class ConfigError(Exception):
    """A variable is missing or wrong. The message names it."""


class AgentConfig:
    """The `WARMFLEET_AGENT_` variables. Reading them removes them from `environ`, so that no script inherits them."""

    def __init__(self, environ: MutableMapping[str, str]) -> None:
        given = {name[len(_PREFIX) :]: environ.pop(name) for name in list(environ) if name.startswith(_PREFIX)}
        try:
            url = urlsplit(given.get("URL", ""))
            self.port = url.port or (443 if url.scheme == "https" else 80)
        except ValueError as error:
            raise ConfigError(f"{_PREFIX}URL is not a URL: {error}.") from None
        if url.scheme not in ("http", "https") or not url.hostname:
            raise ConfigError(f"Set {_PREFIX}URL to the controller's address, starting with http:// or https://.")
        if not given.get("FOLDER"):
            raise ConfigError(f"Set {_PREFIX}FOLDER to a folder that the agent may write to.")
        self.host = url.hostname
        self.own_address = given.get("ADDRESS")
        self.path = url.path.rstrip("/")
        self.folder = os.path.abspath(os.path.expanduser(given["FOLDER"]))
        self.cache_folder = os.path.expanduser(given["CACHE"]) if given.get("CACHE") else None  # outlives the replica
        self.cache_bytes = float(given.get("CACHE_GB") or DEFAULT_SIZE_GB) * GB
        self.uv = given.get("UV")
        self.tls = _tls_context(given.get("CA_PEM")) if url.scheme == "https" else None
        self.headers = {
            "Host": url.netloc.rpartition("@")[2],
            "Authorization": f"Bearer {_token(given)}",
            "X-Warmfleet-Api": str(API_VERSION),
        }


def _token(given: dict[str, str]) -> str:
    token = given.get("TOKEN", "")
    if not token and given.get("TOKEN_FILE"):
        try:
            with open(os.path.expanduser(given["TOKEN_FILE"]), encoding="ascii", errors="replace") as file:
                token = file.read()
        except OSError as error:
            raise ConfigError(f"Cannot read {_PREFIX}TOKEN_FILE: {error}.") from None
    token = token.strip()
    if not (token and token.isascii() and token.isprintable()):
        raise ConfigError(f"Give the replica's token in {_PREFIX}TOKEN, or in the file {_PREFIX}TOKEN_FILE.")
    return token


def _tls_context(ca_pem: str | None) -> ssl.SSLContext:
    try:
        from warmfleet.tls import client_context
    except ImportError:
        raise ConfigError("The controller uses TLS, but this Python has no ssl module. Use another image.") from None
    try:
        return client_context(ca_pem=ca_pem or None)
    except (OSError, TypeError, ValueError) as error:
        raise ConfigError(f"{_PREFIX}CA_PEM does not hold certificates as PEM text: {error}.") from None
