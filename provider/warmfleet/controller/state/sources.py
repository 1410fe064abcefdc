"""Turn a spec's workdir and mounts into files that the controller holds."""

from dataclasses import dataclass

from warmfleet.controller.state.memory import State
from warmfleet.model.errors import SpecError
from warmfleet.model.spec import Bucket, JobOutputs, LocalPath, Source, Spec, Upload
from warmfleet.store.archive_index import member_name
from warmfleet.store.files import FileStore, LostFileError


@dataclass(eq=False)
class Sources:
    _state: State
    _files: FileStore

    async def resolve_all(self, spec: Spec) -> Spec:
        """Return the spec with every source but a bucket replaced by an upload that is known to exist."""
        if isinstance(spec.requirements, LocalPath):
            raise SpecError("requirements: the controller cannot read the caller's files. Read them, as `Client` does.")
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
        try:
            await self._files.verify(source.digest)
        except LostFileError as error:
            raise SpecError(
                f"{field}: the upload {source.digest} is not here: it {error.problem}. "
                "Send it with PUT /v1/files/SHA256 first."
            ) from None
        return source

    async def _outputs(self, field: str, source: JobOutputs) -> Upload:
        job = await self._state.job(source.job_id)
        if not job.status.ended:
            raise SpecError(f"{field}: job {job.id} is still {job.status}. Wait for it before you mount its outputs.")
        if job.outputs is None:
            raise SpecError(
                f"{field}: job {job.id} ({job.status}) left no files. It must write them to $WARMFLEET_OUTPUTS."
            )
        path = member_name(source.path)
        try:
            self._files.keep(job.outputs)
            index = await self._files.index(job.outputs) if path else None
        except LostFileError as error:
            raise SpecError(
                f"{field}: the file with the outputs of job {job.id} {error.problem}. Run that job again."
            ) from None
        if index is not None and not index.select(path):
            raise SpecError(
                f"{field}: the outputs of job {job.id} have no {path!r}. They hold: {', '.join(index.names[:10])}."
            )
        return Upload(digest=job.outputs, path=path)
