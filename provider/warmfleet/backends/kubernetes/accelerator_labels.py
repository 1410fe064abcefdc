"""The node labels that name an accelerator's type. A namespaced Role cannot read nodes, so a pod asks for any."""

from warmfleet.backends.kubernetes.settings import KubernetesSettings

_SKYPILOT = "skypilot.co/accelerator"
_GKE = "cloud.google.com/gke-accelerator"
_KARPENTER = "karpenter.k8s.aws/instance-gpu-name"
_NVIDIA = "nvidia.com/gpu.product"

# Any other type is "nvidia-TYPE".
_GKE_VALUES = {
    **{name: f"nvidia-tesla-{name}" for name in ("k80", "p4", "p100", "v100", "t4", "a100")},
    "h100": "nvidia-h100-80gb",
    "h100-mega": "nvidia-h100-mega-80gb",
    "h200": "nvidia-h200-141gb",
    "rtxpro6000": "nvidia-rtx-pro-6000",
}

# GPU Feature Discovery uses the driver's name for the card. Any other type is "NVIDIA-TYPE".
_H100 = ("NVIDIA-H100-80GB-HBM3", "NVIDIA-H100-PCIe", "NVIDIA-H100-NVL")
_NVIDIA_VALUES = {
    "t4": ("Tesla-T4",),
    "p100": ("Tesla-P100-PCIE-16GB", "Tesla-P100-SXM2-16GB"),
    "v100": ("Tesla-V100-SXM2-16GB", "Tesla-V100-PCIE-16GB"),
    "v100-32gb": ("Tesla-V100-SXM2-32GB", "Tesla-V100-PCIE-32GB"),
    "a100": ("NVIDIA-A100-SXM4-40GB", "NVIDIA-A100-PCIE-40GB"),
    "a100-80gb": ("NVIDIA-A100-SXM4-80GB", "NVIDIA-A100-80GB-PCIe"),
    "a6000": ("NVIDIA-RTX-A6000",),
    "h100": _H100,
    "h100-80gb": _H100,
    "h200": ("NVIDIA-H200", "NVIDIA-H200-NVL"),
}


def labels_for(accelerator: str, settings: KubernetesSettings) -> dict[str, tuple[str, ...]]:
    """Return each label that may mark a node with this accelerator, with its possible values."""
    name, label = accelerator.lower(), settings.accelerator_label
    if label == "":
        return {}
    known = {
        _SKYPILOT: (name,),
        _GKE: (_GKE_VALUES.get(name, f"nvidia-{name}"),),
        _KARPENTER: (name,),
        _NVIDIA: _NVIDIA_VALUES.get(name, (f"NVIDIA-{name.upper()}",)),
    }
    chosen = known if label is None else {label: known.get(label, (name,))}
    given = {key.lower(): value for key, value in settings.accelerator_values.items()}
    return dict.fromkeys(chosen, (given[name],)) if name in given else chosen
