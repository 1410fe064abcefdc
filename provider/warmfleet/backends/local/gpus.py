"""Find the machine's GPUs, and choose the ones that a replica gets."""

import math
import os
import re
from collections.abc import Collection, Mapping, Sequence

from warmfleet.backends.base import NeverFitsError, NoCapacityError
from warmfleet.model.spec import Accelerator
from warmfleet.system import machine

_ROUNDING = 1e-9


def find_gpus(declared: Sequence[str] | None) -> dict[str, str]:
    """Return the GPUs' names by id. A detected GPU's id is its UUID, as CUDA and nvidia-smi may count differently."""
    if declared is not None:
        return {str(index): name for index, name in enumerate(declared)}
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    allowed = None if visible is None else machine.parse_visible_gpus(visible)
    return {
        uuid: name
        for index, uuid, name in machine.installed_gpus()
        if allowed is None or any(word == index or uuid.startswith(word) for word in allowed)
    }


def matching(gpus: Mapping[str, str], wanted: Accelerator) -> list[str]:
    """Return the ids of the GPUs of the wanted type, or raise `NeverFitsError` if they are too few."""
    ids = [gpu for gpu, name in gpus.items() if _is_type(name, wanted.name)]
    if len(ids) < wanted.count:
        has = ", ".join(gpus.values()) or "no GPU"
        raise NeverFitsError(f"{wanted} was asked for, and this machine has {has}")
    return ids


def reserve(gpus: Mapping[str, str], wanted: Accelerator, held: Collection[Mapping[str, float]]) -> dict[str, float]:
    """Return the share to take of each GPU. Fractions are packed together, to leave whole GPUs free."""
    share, count = min(wanted.count, 1), math.ceil(wanted.count)
    used = {gpu: sum(shares.get(gpu, 0) for shares in held) for gpu in matching(gpus, wanted)}
    free = sorted((gpu for gpu in used if used[gpu] + share <= 1 + _ROUNDING), key=lambda gpu: -used[gpu])
    if len(free) < count:
        raise NoCapacityError(f"Other replicas hold this machine's GPUs, so {wanted} must wait for them to stop.")
    return dict.fromkeys(free[:count], share)


def _is_type(name: str, wanted: str) -> bool:
    """Return whether a GPU's name is of the type that a spec names.

    `A100-80GB` matches `NVIDIA A100-SXM4-80GB` and `RTX4090` matches `GeForce RTX 4090`, but `L4` is no `L40S`.
    """
    words = _words(name)
    runs = {"".join(words[start:end]) for start in range(len(words)) for end in range(start + 1, len(words) + 1)}
    return all(word in runs for word in _words(wanted))


def _words(name: str) -> list[str]:
    return re.findall(r"[a-z0-9]+", name.lower())
