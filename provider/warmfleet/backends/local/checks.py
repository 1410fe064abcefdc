"""Check that a spec asks only for what this machine can give."""

import os
from collections.abc import Callable, Mapping

from warmfleet.backends.base import NeverFitsError
from warmfleet.backends.local.gpus import matching
from warmfleet.model.errors import SpecError
from warmfleet.model.spec import Bucket, Resources, Spec
from warmfleet.system import machine

_ELSEWHERE = "or set resources.infra to a cluster or cloud"


def check(spec: Spec, resources: Resources, gpus: Callable[[], Mapping[str, str]]) -> list[str]:
    """Raise `SpecError` for what can never work here, and return a warning for each field that has no effect."""
    _check_files(spec)
    _check_machine(resources, gpus)
    idle = [f"resources.{name}" for name in resources.hardware]
    if resources.use_spot:
        idle.append("resources.use_spot")
    idle += [f"config.{name}" for name in spec.config]
    notes = [f"{field} has no effect on the local backend." for field in idle]
    if resources.cpus and resources.cpus.count > (cpus := machine.usable_cpus()):
        notes.append(f"resources.cpus is above this machine's {cpus:g}; the local backend does not reserve CPUs.")
    return notes


def _check_files(spec: Spec) -> None:
    if spec.volumes:
        raise SpecError(f"volumes: the local backend has none. Use a folder on this machine, {_ELSEWHERE}.")
    for destination, source in spec.file_mounts.items():
        field = f"file_mounts.{destination}"
        if isinstance(source, Bucket):
            raise SpecError(f"{field}: only the skypilot backend mounts buckets. Download it in setup, or use a cloud.")
        path = os.path.normpath(destination.removeprefix("~/").lstrip("/") or ".")
        if os.path.isabs(destination) or path.split("/")[0] == "..":
            raise SpecError(
                f"{field}: replicas on the local backend share one machine, so a destination must be inside their "
                f"own folder. Write it as ~/{path.replace('../', '')} or as a relative path, {_ELSEWHERE}."
            )


def _check_machine(resources: Resources, gpus: Callable[[], Mapping[str, str]]) -> None:
    if resources.image_id:
        raise SpecError(f"resources.image_id: the local backend runs no images. Remove it, {_ELSEWHERE}.")
    if resources.memory and (wanted := memory_gib(resources)) and wanted > (has := machine.usable_memory_gib()):
        raise SpecError(
            f"resources.memory: {wanted:g} GiB was asked for, and this machine has {has:.1f} GiB. "
            f"Ask for less, {_ELSEWHERE}."
        )
    if resources.accelerator:
        try:
            matching(gpus(), resources.accelerator)
        except NeverFitsError as error:
            raise SpecError(f"resources.accelerators: {error}. Remove it, {_ELSEWHERE}.") from None


def memory_gib(resources: Resources) -> float | None:
    if resources.memory is None:
        return None
    cpus = resources.cpus.count if resources.cpus else machine.usable_cpus()
    return resources.memory.gib * (cpus if resources.memory.per_cpu else 1)
