"""Give a replica a Python environment of its own, and only the harmless variables of the controller."""

import fnmatch
import functools
import importlib.util
import shutil
import sys
import sysconfig
import venv
from collections.abc import Iterable, Mapping
from pathlib import Path

from warmfleet.system.borrowed_pip import lend_pip

_SESSION = ("PATH", "USER", "LOGNAME", "SHELL", "LANG", "LANGUAGE", "LC_*", "TZ", "TMPDIR")
_LIBRARIES = ("LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH", "CUDA_HOME", "CUDA_PATH", "CUDA_DEVICE_ORDER", "JAVA_HOME")
_PROXIES = tuple(case(f"{kind}_proxy") for kind in ("http", "https", "all", "no") for case in (str.lower, str.upper))
_CERTIFICATES = (
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "AWS_CA_BUNDLE", "GIT_SSL_CAINFO"),
    *("NODE_EXTRA_CA_CERTS", "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH", "HTTPLIB2_CA_CERTS", "NIX_SSL_CERT_FILE"),
)
# Where packages come from, but never where they go, as PIP_TARGET or PIP_USER would say.
_PACKAGE_SOURCES = (
    *("PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "PIP_NO_INDEX", "PIP_FIND_LINKS", "PIP_TRUSTED_HOST", "PIP_PROXY"),
    *("PIP_CERT", "PIP_CLIENT_CERT", "PIP_CONFIG_FILE", "PIP_CACHE_DIR", "PIP_NO_CACHE_DIR", "PIP_RETRIES"),
    *("PIP_TIMEOUT", "PIP_DEFAULT_TIMEOUT", "PIP_DISABLE_PIP_VERSION_CHECK"),
    *("UV_INDEX", "UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_EXTRA_INDEX_URL", "UV_FIND_LINKS", "UV_INSECURE_HOST"),
    *("UV_NATIVE_TLS", "UV_SYSTEM_CERTS", "UV_HTTP_TIMEOUT", "UV_CACHE_DIR"),
    *("UV_INDEX_*", "UV_CONFIG_FILE", "UV_OFFLINE", "UV_EXCLUDE_NEWER", "UV_KEYRING_PROVIDER", "UV_HTTP_RETRIES"),
    *("SSL_CLIENT_CERT", "NETRC"),
    *("HF_ENDPOINT", "HF_HUB_DISABLE_XET", "HF_HUB_*_TIMEOUT", "HF_HUB_OFFLINE"),
)
INHERITED = (*_SESSION, *_LIBRARIES, *_PROXIES, *_CERTIFICATES, *_PACKAGE_SOURCES)


def inherited_variables(environ: Mapping[str, str], extra: Iterable[str]) -> dict[str, str]:
    patterns = (*INHERITED, *extra)
    variables = {
        name: value
        for name, value in environ.items()
        # WARMFLEET_ variables hold the controller's tokens, which no pattern should give away.
        if not name.startswith("WARMFLEET_") and any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns)
    }
    if "PIP_CONFIG_FILE" not in variables and (config := _pip_config(environ)):
        variables["PIP_CONFIG_FILE"] = str(config)
    return variables


def _pip_config(environ: Mapping[str, str]) -> Path | None:
    """Return the controller's pip configuration, which pip would not find under the replica's HOME and prefix."""
    candidates = [Path(sys.prefix, "pip.conf")]
    if home := environ.get("HOME"):
        folders = ["Library/Application Support/pip", f"{environ.get('XDG_CONFIG_HOME') or '.config'}/pip", ".pip"]
        candidates += [Path(home, folder, "pip.conf") for folder in folders]
    return next(filter(Path.is_file, candidates), None)


def copy_uv_config(environ: Mapping[str, str], home: Path) -> None:
    """Copy the controller's `uv.toml` to a replica's HOME. UV_CONFIG_FILE would hide the settings of every project."""
    config = Path(environ.get("HOME", "/"), environ.get("XDG_CONFIG_HOME") or ".config", "uv", "uv.toml")
    if config.is_file():
        (home / ".config" / "uv").mkdir(parents=True)
        shutil.copy(config, home / ".config" / "uv")


def create_python(folder: Path, pip_folder: Path) -> None:
    """Make an empty virtual environment that borrows our pip, since installing one takes seconds."""
    venv.EnvBuilder(symlinks=True).create(folder)
    source = _pip_source()
    lend_pip(str(folder), None if source is None else str(source), str(pip_folder))


@functools.cache
def _pip_source() -> Path | None:
    """Return the folder of the installed pip, or else a wheel of pip, which Python can import from as it is."""
    if (pip := importlib.util.find_spec("pip")) and pip.origin:
        return Path(pip.origin).parent
    bundled = Path(sysconfig.get_path("stdlib"), "ensurepip", "_bundled")
    folders = [bundled, Path(sysconfig.get_config_var("WHEEL_PKG_DIR") or "/usr/share/python-wheels")]
    return next((wheel for folder in folders for wheel in sorted(folder.glob("pip-*.whl"), reverse=True)), None)
