"""Tell uv what the user has told pip about indexes, certificates and proxies, since uv reads none of pip's settings.

A setting that the user has also given to uv, or in the requirements themselves, stays as it is there.
"""

from __future__ import annotations

import configparser
import contextlib
import os
import re
from collections.abc import Mapping

# For each of pip's options: uv's variables that say the same, the first of which is set, and what separates values.
_EQUIVALENTS = {
    "index-url": (("UV_INDEX_URL", "UV_DEFAULT_INDEX"), " "),
    "extra-index-url": (("UV_EXTRA_INDEX_URL",), " "),
    "find-links": (("UV_FIND_LINKS",), ","),
    "trusted-host": (("UV_INSECURE_HOST",), " "),
    "constraint": (("UV_CONSTRAINT",), " "),
    "client-cert": (("SSL_CLIENT_CERT",), " "),
    "retries": (("UV_HTTP_RETRIES",), " "),
}
_SYSTEM_CERTIFICATES = ("/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt")
_NAMES_MAIN_INDEX = re.compile(r"^\s*(-i\b|--index-url\b|index-url\s*=|default\s*=\s*true)", re.MULTILINE)
_NAMES_EXTRA_INDEX = re.compile(r"^--extra-index-url\b", re.MULTILINE)
_TRUE = ("1", "true", "yes", "on")


def settings_for_uv(env: Mapping[str, str], prefix: str, requirements: str) -> tuple[dict[str, str], list[str]]:
    """Return the variables and the arguments to add for uv. `prefix` is that of the worker's Python."""
    pip = _pip_options(env, prefix)
    if _NAMES_MAIN_INDEX.search("\n".join([requirements, *map(_read, _uv_files(env))])):
        pip.pop("index-url", None)
    variables = {
        names[0]: separator.join(pip[option].split())
        for option, (names, separator) in _EQUIVALENTS.items()
        if pip.get(option) and not any(env.get(name) for name in names)
    }
    if "UV_FIND_LINKS" in variables:
        # pip passes over a folder that is missing, but uv would fail.
        links = [link for link in pip["find-links"].split() if "://" in link or os.path.exists(link)]
        variables["UV_FIND_LINKS"] = ",".join(links)
    extra_index = "UV_EXTRA_INDEX_URL" in variables or _NAMES_EXTRA_INDEX.search(requirements)
    if extra_index and not env.get("UV_INDEX_STRATEGY"):
        variables["UV_INDEX_STRATEGY"] = "unsafe-best-match"  # pip takes the best version that any index has
    timeout = pip.get("timeout") or pip.get("default-timeout") or ""
    if re.fullmatch(r"[1-9]\d*(\.\d*)?", timeout) and not env.get("UV_HTTP_TIMEOUT"):
        variables["UV_HTTP_TIMEOUT"] = timeout.partition(".")[0]
    if pip.get("proxy"):
        variables |= dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY"), pip["proxy"])
    bundles = (pip.get("cert"), *map(env.get, ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")))
    variables["SSL_CERT_FILE"] = next(filter(None, (*bundles, *filter(os.path.exists, _SYSTEM_CERTIFICATES))), "")
    arguments = ["--no-index"] if pip.get("no-index", "").lower() in _TRUE else []
    return {name: value for name, value in variables.items() if value}, arguments


def _pip_options(env: Mapping[str, str], prefix: str) -> dict[str, str]:
    """Return the options that `pip install` would have, from its files and then from its variables."""
    options: dict[str, str] = {}
    parser = configparser.RawConfigParser(strict=False)
    for path in _pip_files(env, prefix):
        with contextlib.suppress(configparser.Error):
            parser.read_string(_read(path))
    for section in filter(parser.has_section, ("global", "install")):
        options |= {name.replace("_", "-"): value.strip() for name, value in parser.items(section)}
    for name, value in env.items():
        if name.startswith("PIP_") and value:
            options[name[4:].lower().replace("_", "-")] = value
    return options


def _pip_files(env: Mapping[str, str], prefix: str) -> list[str]:
    """Return pip's configuration files. A later file overrides an earlier one."""
    named = env.get("PIP_CONFIG_FILE", "")
    if named == os.devnull:
        return []
    system = [f"{folder}/pip/pip.conf" for folder in (env.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":")]
    user = [] if os.path.exists(named) else [f"{env['HOME']}/.pip/pip.conf", f"{_config_home(env)}/pip/pip.conf"]
    return [*system, "/etc/pip.conf", *user, f"{prefix}/pip.conf", named]


def _uv_files(env: Mapping[str, str]) -> list[str]:
    named = env.get("UV_CONFIG_FILE")
    return [named] if named else ["/etc/uv/uv.toml", f"{_config_home(env)}/uv/uv.toml"]


def _config_home(env: Mapping[str, str]) -> str:
    return env.get("XDG_CONFIG_HOME") or f"{env['HOME']}/.config"


def _read(path: str) -> str:
    try:
        with open(path, encoding="utf-8-sig", errors="replace") as file:
            return file.read()
    except OSError:
        return ""
