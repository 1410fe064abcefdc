"""Choose the environment variables of an embedded controller.

The process that starts it may be an Airflow task, full of connections and keys that the controller must not inherit.
"""

import fnmatch
import os
from collections.abc import Mapping

from warmfleet.home import Home
from warmfleet.settings import Settings

# What the controller needs, and all that the local backend passes on to replicas.
_KEPT = (
    *("WARMFLEET_*", "HOME", "LANG", "LANGUAGE", "LC_*", "LOGNAME", "PATH", "SHELL", "TMPDIR", "TZ", "USER", "XDG_*"),
    *("PYTHONHOME", "PYTHONPATH", "PYTHONUSERBASE", "LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH", "JAVA_HOME"),
    *("CUDA_*", "NVIDIA_VISIBLE_DEVICES", "PIP_*", "UV_*", "HF_ENDPOINT", "HF_HUB_*"),
    *("SSL_CERT_*", "*_CA_BUNDLE", "*_CA_CERTS", "GIT_SSL_CAINFO", "NIX_SSL_CERT_FILE", "GRPC_DEFAULT_SSL_ROOTS_*"),
    *("NETRC", "SSL_CLIENT_CERT"),
    *("ALL_PROXY", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "all_proxy", "http_proxy", "https_proxy", "no_proxy"),
    *("KUBECONFIG", "KUBERNETES_SERVICE_HOST", "KUBERNETES_SERVICE_PORT", "AWS_PROFILE"),
)
_PATH_LISTS = ("KUBECONFIG", "PYTHONPATH", "WARMFLEET_*_FILE")


def controller_environment(home: Home, environ: Mapping[str, str]) -> dict[str, str]:
    """Return the part of `environ` that the controller inherits, with its paths made absolute."""
    patterns = (*_KEPT, *_inherited_patterns(Settings.load(home, environ)))
    kept = {name: value for name, value in environ.items() if _matches(name, patterns)}
    for name, value in kept.items():
        if value and _matches(name, _PATH_LISTS):
            # The controller runs in another folder than its starter.
            kept[name] = os.pathsep.join(os.path.abspath(os.path.expanduser(part)) for part in value.split(os.pathsep))
    return {**kept, "WARMFLEET_HOME": str(home.path)}


def _inherited_patterns(settings: Settings) -> list[str]:
    """Return the patterns in `local.inherit_env`, a list or a line of words. The controller refuses anything else."""
    written = settings.local.get("inherit_env")
    return (
        [str(word) for word in written] if isinstance(written, list) else str(written or "").replace(",", " ").split()
    )


def _matches(name: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns)
