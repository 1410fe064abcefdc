"""The `kubernetes` section of the controller's settings."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from warmfleet.model.base import Frozen

NAMESPACE_PATTERN = r"^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$"


def _split_commas(value: Any) -> Any:
    return [part.strip() for part in value.split(",")] if isinstance(value, str) else value


class KubernetesSettings(Frozen):
    """`docs/reference/kubernetes-backend.md` describes each setting."""

    context: str | None = None
    namespace: Annotated[str, Field(pattern=NAMESPACE_PATTERN)] | None = None
    image: str = "python:3.12-slim"
    service_account: str | None = None
    image_pull_secrets: Annotated[tuple[str, ...], BeforeValidator(_split_commas)] = ()
    pod_config: dict[str, Any] = Field(default_factory=dict)

    accelerator_resource: str = "nvidia.com/gpu"
    accelerator_label: str = "skypilot.co/accelerator"
    accelerator_values: dict[str, str] = Field(default_factory=dict)
    spot_node_selector: dict[str, str] = Field(default_factory=dict)
    spot_tolerations: tuple[dict[str, Any], ...] = ()

    start_error_seconds: Annotated[float, Field(ge=0)] = 120
    allow_plain_http: bool = False
