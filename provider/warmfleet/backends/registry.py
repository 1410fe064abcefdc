"""Create a backend by its name. Each backend is imported only when a fleet needs it."""

from importlib import import_module

from warmfleet.backends.base import Backend, BackendContext
from warmfleet.model.errors import SpecError
from warmfleet.model.spec import BackendName

_CLASSES = {"local": "LocalBackend", "kubernetes": "KubernetesBackend", "skypilot": "SkyPilotBackend"}


def create_backend(name: BackendName, context: BackendContext) -> Backend:
    try:
        module = import_module(f"warmfleet.backends.{name}")
    except ModuleNotFoundError as error:
        if error.name != "kubernetes_asyncio":
            raise
        raise SpecError(
            "resources.infra: Kubernetes needs `pip install 'airflow-provider-warmfleet[kubernetes]'` "
            "where the controller runs."
        ) from None
    backend: Backend = getattr(module, _CLASSES[name])(context)
    return backend
