"""Turn a spec's workdir and mounts into files that the controller holds."""

from __future__ import annotations

import asyncio
import posixpath
import tarfile
from pathlib import Path
from typing import TYPE_CHECKING

from warmfleet.model.errors import SpecError
from warmfleet.spec.models import Bucket, JobOutputs, Source, Spec, Upload

if TYPE_CHECKING:
    from warmfleet.controller.core import Core


def uploads_of(spec: Spec) -> tuple[str, ...]:
    return tuple(source.digest for source in (spec.workdir, *spec.file_mounts.values()) if isinstance(source, Upload))


async def resolve_sources(core: Core, spec: Spec) -> Spec:
    if spec.workdir is None and not spec.file_mounts:
        return spec
    if isinstance(spec.workdir, Bucket):
        raise SpecError("workdir: a bucket cannot be the workdir. Mount it with file_mounts.")
    workdir = spec.workdir and await resolve_source(core, "workdir", spec.workdir)
    mounts = {
        target: source if isinstance(source, Bucket) else await resolve_source(core, f"file_mounts.{target}", source)
        for target, source in spec.file_mounts.items()
    }
    return spec.model_copy(update={"workdir": workdir, "file_mounts": mounts})


async def resolve_source(core: Core, field: str, source: Source) -> Upload:
    if isinstance(source, JobOutputs):
        return await _outputs(core, field, source)
    if not isinstance(source, Upload):
        raise SpecError(f"{field}: the controller cannot read the caller's files. Upload them, as `Client` does.")
    if not core.files.keep(source.digest):
        raise SpecError(f"{field}: the upload {source.digest} is not here. Send it with PUT /v1/files/SHA256 first.")
    return source


async def _outputs(core: Core, field: str, source: JobOutputs) -> Upload:
    job = await core.state.job(source.job_id)
    if not job.status.ended:
        raise SpecError(f"{field}: job {job.id} is still {job.status}. Wait for it before you mount its outputs.")
    if job.outputs is None or not core.files.keep(job.outputs):
        raise SpecError(
            f"{field}: job {job.id} ({job.status}) left no files. It must write them to $WARMFLEET_OUTPUTS."
        )
    path = member_name(source.path)
    if path:
        names = await asyncio.to_thread(_members, core.files.path(job.outputs))
        if not any(name == path or name.startswith(f"{path}/") for name in names):
            raise SpecError(
                f"{field}: the outputs of job {job.id} have no {path!r}. They hold: {', '.join(names[:10])}."
            )
    return Upload(digest=job.outputs, path=path)


def member_name(path: str) -> str:
    return posixpath.normpath(f"/{path}").lstrip("/")


def _members(archive: Path) -> list[str]:
    try:
        with tarfile.open(archive) as tar:
            return [member_name(name) for name in tar.getnames()]
    except tarfile.TarError:
        return []
