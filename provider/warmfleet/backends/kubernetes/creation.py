"""Create an object, and say what a refusal means."""

from warmfleet.backends.base import BackendUnreachableError, NeverFitsError, NoCapacityError
from warmfleet.backends.kubernetes.api import KubernetesApi, Object, RefusedError


async def create(api: KubernetesApi, path: str, manifest: Object, fix: str) -> Object | None:
    """Return the new object, or None if its name is taken. `fix` tells the user what to do about an invalid one."""
    try:
        # Without this the server drops a misspelt field of `pod_config`.
        return await api.call("POST", path, {"fieldValidation": "Strict"}, manifest)
    except RefusedError as error:
        if error.reason == "AlreadyExists":
            return None
        if "exceeded quota" in error.message:
            cause = error.message[error.message.index("exceeded quota") :]
            raise NoCapacityError(f"The namespace has {cause}. Ask for less, or raise the quota.") from None
        if "status unknown for quota" in error.message:
            raise BackendUnreachableError(str(error)) from None
        if error.code in (400, 422):
            raise NeverFitsError(f"{error} {fix}") from None
        raise
