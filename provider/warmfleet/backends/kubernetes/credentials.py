"""Find a cluster and its credentials, in the kubeconfig or in the pod that the controller runs in."""

import os
from dataclasses import dataclass
from pathlib import Path

import yaml
from kubernetes_asyncio import config
from kubernetes_asyncio.client import Configuration

from warmfleet.backends.base import BackendError, BackendUnreachableError
from warmfleet.timeouts import with_timeout

IN_CLUSTER = "in-cluster"
_OWN_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
_PLUGIN_SECONDS = 60


@dataclass(frozen=True)
class Location:
    """Where a pod is. It is stored with the replica, so a change of the current context cannot hide the pod."""

    context: str
    namespace: str


def _kubeconfig() -> str:
    return os.environ.get("KUBECONFIG") or os.path.expanduser("~/.kube/config")


def _contexts() -> tuple[dict[str, str], str | None]:
    """Return each context's namespace, and the current context. As with kubectl, the first file to set one wins."""
    namespaces: dict[str, str] = {}
    current = None
    for path in filter(None, _kubeconfig().split(os.pathsep)):
        try:
            document = yaml.safe_load(Path(path).expanduser().read_bytes()) or {}
            current = current or document.get("current-context")
            for entry in document.get("contexts") or ():
                namespaces.setdefault(entry["name"], entry["context"].get("namespace") or "default")
        except FileNotFoundError:
            continue
        except OSError as error:
            raise BackendError(f"Cannot read the kubeconfig {path}: {error.strerror}.") from None
        except (yaml.YAMLError, AttributeError, KeyError, TypeError):
            # The parser's own message quotes the line, which may hold a key.
            raise BackendError(f"{path} is not a valid kubeconfig. `kubectl config view` shows why.") from None
    if os.environ.get("KUBERNETES_SERVICE_HOST") and _OWN_NAMESPACE.exists():
        namespaces.setdefault(IN_CLUSTER, _OWN_NAMESPACE.read_text().strip())
        current = current or IN_CLUSTER
    return namespaces, current


def locate(context: str | None, namespace: str | None) -> Location:
    """Fill in a missing context or namespace from the kubeconfig. This reads files, so call it in a thread."""
    namespaces, current = _contexts()
    if not namespaces:
        raise BackendError(
            f"The controller finds no Kubernetes cluster in {_kubeconfig()}, and does not run in a pod. "
            "Set KUBECONFIG where it starts."
        )
    context = context or current
    if context not in namespaces:
        wrong = f"has no context {context!r}" if context else "has no current context"
        raise BackendError(f"The controller's kubeconfig {wrong}. Name one of: {', '.join(sorted(namespaces))}.")
    return Location(context, namespace or namespaces[context])


async def load(context: str) -> Configuration:
    configuration = Configuration()
    # From Python 3.13 on, strict checking would refuse the authorities of older EKS clusters, which kubectl accepts.
    configuration.disable_strict_ssl_verification = True
    try:
        if context == IN_CLUSTER:
            config.load_incluster_config(client_configuration=configuration)  # type: ignore[no-untyped-call]
        else:
            loading = config.load_kube_config(_kubeconfig(), context, configuration, persist_config=False)
            await with_timeout(loading, _PLUGIN_SECONDS)
    except Exception as error:
        # Most of the library's messages quote the kubeconfig's entry, credentials included.
        harmless = isinstance(error, OSError) or str(error).startswith(("exec: process", "File does not", "Service "))
        raise BackendUnreachableError(
            f"Cannot load the credentials of the Kubernetes context {context!r}: "
            f"{error if harmless else type(error).__name__}. Try `kubectl get pods` as the controller's user."
        ) from None
    return configuration
