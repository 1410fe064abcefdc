"""Turn a spec's workdir and mounts into files that the controller holds."""

import asyncio
import posixpath
import tarfile
from dataclasses import dataclass
from pathlib import Path

from warmfleet.controller.state.memory import State
from warmfleet.model.errors import SpecError
from warmfleet.model.spec import Bucket, JobOutputs, Source, Spec, Upload
from warmfleet.store.files import FileStore


@dataclass(eq=False)
class Sources:
    _state: State
    _files: FileStore

    async def resolve_all(self, spec: Spec) -> Spec:
        """Return the spec with every source but a bucket replaced by an upload that is known to exist."""
        if spec.workdir is None and not spec.file_mounts:
            return spec
        if isinstance(spec.workdir, Bucket):
            raise SpecError("workdir: a bucket cannot be the workdir. Mount it with file_mounts.")
        workdir = spec.workdir and await self.resolve("workdir", spec.workdir)
        mounts = {
            target: source if isinstance(source, Bucket) else await self.resolve(f"file_mounts.{target}", source)
            for target, source in spec.file_mounts.items()
        }
        return spec.model_copy(update={"workdir": workdir, "file_mounts": mounts})

    async def resolve(self, field: str, source: Source) -> Upload:
        if isinstance(source, JobOutputs):
            return await self._outputs(field, source)
        if not isinstance(source, Upload):
            raise SpecError(f"{field}: the controller cannot read the caller's files. Upload them, as `Client` does.")
        if not self._files.keep(source.digest):
            raise SpecError(
                f"{field}: the upload {source.digest} is not here. Send it with PUT /v1/files/SHA256 first."
            )
        return source

    async def _outputs(self, field: str, source: JobOutputs) -> Upload:
        job = await self._state.job(source.job_id)
        if not job.status.ended:
            raise SpecError(f"{field}: job {job.id} is still {job.status}. Wait for it before you mount its outputs.")
        if job.outputs is None or not self._files.keep(job.outputs):
            raise SpecError(
                f"{field}: job {job.id} ({job.status}) left no files. It must write them to $WARMFLEET_OUTPUTS."
            )
        path = member_name(source.path)
        if path:
            names = await asyncio.to_thread(_members, self._files.path(job.outputs))
            if not any(name == path or name.startswith(f"{path}/") for name in names):
                raise SpecError(
                    f"{field}: the outputs of job {job.id} have no {path!r}. They hold: {', '.join(names[:10])}."
                )
        return Upload(digest=job.outputs, path=path)


def member_name(path: str) -> str:
    """Return a path inside an archive in its one normal spelling."""
    return posixpath.normpath(f"/{path}").lstrip("/")


def _members(archive: Path) -> list[str]:
    try:
        with tarfile.open(archive) as tar:
            return [member_name(name) for name in tar.getnames()]
    except tarfile.TarError:
        return []
