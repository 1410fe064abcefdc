"""The `kubernetes` section of the controller's settings."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field, ValidationInfo, field_validator

from warmfleet.model.base import Frozen
from warmfleet.system.cache import DEFAULT_SIZE_GB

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
    restricted: bool = False

    accelerator_resource: str = "nvidia.com/gpu"
    accelerator_label: str | None = None
    accelerator_values: dict[str, str] = Field(default_factory=dict)
    spot_node_selector: dict[str, str] = Field(default_factory=dict)
    spot_tolerations: tuple[dict[str, Any], ...] = ()

    cache_claim: str | None = None
    cache_node_folder: Annotated[str, Field(pattern=r"^/")] | None = None
    cache_size_gb: Annotated[float, Field(ge=0)] = DEFAULT_SIZE_GB

    balancer_image: str | None = None
    balancer_replicas: Annotated[int, Field(ge=0, le=100)] = 0
    balancer_pod_config: dict[str, Any] = Field(default_factory=dict)

    scale_up_seconds: Annotated[float, Field(ge=0)] = 900
    start_error_seconds: Annotated[float, Field(ge=0)] = 120
    allow_plain_http: bool = False

    @field_validator("cache_node_folder")
    @classmethod
    def _check_node_folder(cls, folder: str | None, info: ValidationInfo) -> str | None:
        if folder and info.data.get("cache_claim"):
            raise ValueError("cache_claim is set too, and the cache can be in only one place")
        if folder and info.data.get("restricted"):
            raise ValueError("restricted is set too, and that level forbids a node's folder. Use cache_claim")
        return folder

    @field_validator("balancer_replicas")
    @classmethod
    def _check_balancer_replicas(cls, count: int, info: ValidationInfo) -> int:
        if count and not info.data.get("balancer_image"):
            raise ValueError("it needs kubernetes.balancer_image, the image in which the controller's release runs")
        return count
