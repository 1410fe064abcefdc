"""The files of jobs that run in this process: their outputs, the values that were uploaded, and their workdirs."""

import atexit
import os
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path

from warmfleet.model.errors import InvalidInputError, NotFoundError
from warmfleet.model.spec import JobOutputs, LocalPath, Source, Spec
from warmfleet.runtime.values.nodes import Node


class Files:
    """A temporary folder, in which each archive of a controller's file store is a folder named by its digest."""

    def __init__(self) -> None:
        self._root = Path(tempfile.mkdtemp(prefix="warmfleet-in-process-"))
        atexit.register(shutil.rmtree, self._root, ignore_errors=True)

    def new_folder(self) -> str:
        return tempfile.mkdtemp(dir=self._root)

    def archive(self, digest: str) -> Path:
        return self._root / digest

    def outputs_of(self, job_id: int) -> Path:
        """Return the folder of a job's outputs. Its name serves as their digest."""
        return self.archive(f"{job_id:064x}")

    def locate(self, reference: Node) -> str:
        """Return the path of a stored value."""
        return os.path.join(self.archive(reference["digest"]), reference["path"])

    def find(self, source: Source) -> Path:
        """Return the file or folder that a workdir, a mount or a batch's items come from."""
        if isinstance(source, JobOutputs):
            places = [self.outputs_of(source.job_id) / source.path]
        elif isinstance(source, LocalPath):
            places = [Path(folder, os.path.expanduser(source.path)) for folder in (source.spec_folder or ".", ".")]
        else:
            raise InvalidInputError(f"[warmfleet] in_process cannot fetch a source of the type {source.type!r}.")
        if found := next(filter(Path.exists, places), None):
            return found.resolve()
        raise NotFoundError(f"There is no file or folder {os.fspath(places[0])!r}.")

    def link_into(self, folder: Path, spec: Spec) -> None:
        """Make a spec's workdir and mounts appear in a folder, as links. What a job adds there stays out of them."""
        sources: Mapping[str, Path] = {name: self.find(source) for name, source in spec.file_mounts.items()}
        workdir = {} if spec.workdir is None else {each.name: each for each in self.find(spec.workdir).iterdir()}
        for name, source in {**workdir, **sources}.items():
            link = folder / name
            if name.startswith(("/", "~")) or not link.parent.resolve().is_relative_to(folder.resolve()):
                raise InvalidInputError(
                    f"[warmfleet] in_process cannot mount {name!r}, which would change this machine's own files. "
                    "Mount it at a relative path that is in no folder of the workdir."
                )
            link.parent.mkdir(parents=True, exist_ok=True)
            link.unlink(missing_ok=True)
            link.symlink_to(source)
