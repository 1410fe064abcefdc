"""Give a replica a Python environment of its own, and only the harmless variables of the controller."""

import fnmatch
import functools
import importlib.util
import sys
import sysconfig
import venv
from collections.abc import Iterable, Mapping
from pathlib import Path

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
    *("HF_ENDPOINT", "HF_HUB_DISABLE_XET", "HF_HUB_*_TIMEOUT", "HF_HUB_OFFLINE"),
)
INHERITED = (*_SESSION, *_LIBRARIES, *_PROXIES, *_CERTIFICATES, *_PACKAGE_SOURCES)

_PIP = '#!/bin/sh\nexec "${0%/*}/python" -m pip "$@"\n'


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


def create_python(folder: Path, pip_folder: Path) -> None:
    """Make an empty virtual environment that borrows our pip, since installing one takes seconds.

    The borrowed pip lies outside it and has no metadata, so `pip install --upgrade pip` shadows it and removes nothing.
    """
    venv.EnvBuilder(symlinks=True).create(folder)
    version = f"{sys.version_info.major}.{sys.version_info.minor}"
    # Even with no pip to borrow these are written, or `pip` would be the next on the PATH: Airflow's.
    for name in ("pip", "pip3", f"pip{version}"):
        script = folder / "bin" / name
        script.write_text(_PIP)
        script.chmod(0o755)
    source = _pip_source()
    if source is None:
        return
    if source.is_dir():
        pip_folder.mkdir()
        (pip_folder / "pip").symlink_to(source)
        source = pip_folder
    for packages in folder.glob("lib/*/site-packages"):
        (packages / "warmfleet-pip.pth").write_text(f"{source}\n")


@functools.cache
def _pip_source() -> Path | None:
    """Return the folder of the installed pip, or else a wheel of pip, which Python can import from as it is."""
    if (pip := importlib.util.find_spec("pip")) and pip.origin:
        return Path(pip.origin).parent
    bundled = Path(sysconfig.get_path("stdlib"), "ensurepip", "_bundled")
    folders = [bundled, Path(sysconfig.get_config_var("WHEEL_PKG_DIR") or "/usr/share/python-wheels")]
    return next((wheel for folder in folders for wheel in sorted(folder.glob("pip-*.whl"), reverse=True)), None)
