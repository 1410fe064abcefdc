"""Replace the local paths in a spec with uploads, so that the controller needs no access to the caller's disk."""

import hashlib
import json
import os
import tempfile
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import IO

from pydantic import JsonValue

from warmfleet.client.http import calls
from warmfleet.client.http.wire import Call
from warmfleet.client.uploads.json_values import as_json
from warmfleet.model.errors import InvalidInputError, NotFoundError, SpecError, TooLargeError
from warmfleet.model.limits import KIB, MAX_BATCH_BYTES, MAX_BATCH_ITEMS, MAX_ITEM_BYTES, MIB
from warmfleet.model.requests import NewJob
from warmfleet.model.spec import GitRepository, LocalPath, Requirements, Source, Spec, Tls, Upload

_IN_MEMORY_BYTES = 4 * MIB
_ENCODER = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), allow_nan=False)


class Uploader:
    """Uploads the sources of one call of the client, and packs each distinct source only once."""

    def __init__(self, send: Callable[[Call[None]], None]) -> None:
        self._send = send
        self._uploaded: dict[tuple[LocalPath | GitRepository, bool], Upload] = {}
        self._requirements: dict[LocalPath, Requirements | None] = {}

    def prepare_job(self, job: NewJob) -> NewJob:
        """Return the job with its spec prepared as in `prepare`."""
        spec = self.prepare(job.spec)
        return job if spec is job.spec else job.model_copy(update={"spec": spec})

    def prepare(self, spec: Spec) -> Spec:
        """Return the spec with its local sources uploaded, and its requirements and TLS files read."""
        if spec.service and spec.service.tls:
            service = spec.service.model_copy(update={"tls": _read_tls(spec.service.tls)})
            spec = spec.model_copy(update={"service": service})
        if isinstance(spec.requirements, LocalPath):
            spec = spec.model_copy(update={"requirements": self._read_requirements(spec.requirements)})
        if not (spec.workdir or spec.file_mounts):
            return spec
        try:
            return self._upload_sources(spec)
        except SpecError as error:
            # A warning about the same field, such as of an empty variable in it, is the likely cause.
            field = str(error).partition(": ")[0]
            causes = [each.removeprefix(f"{field}: ") for each in spec.warnings if each.startswith(f"{field}: ")]
            raise SpecError(" It ".join([str(error), *causes])) from None

    def _upload_sources(self, spec: Spec) -> Spec:
        if isinstance(spec.workdir, LocalPath) and not locate(spec.workdir, "workdir").is_dir():
            raise SpecError(f"workdir: {spec.workdir.path} is a file. Name its folder, or put it in `file_mounts`.")
        workdir = spec.workdir and self._replace(spec.workdir, "workdir")
        mounts = {place: self._replace(source, f"file_mounts.{place}") for place, source in spec.file_mounts.items()}
        return spec.model_copy(update={"workdir": workdir, "file_mounts": mounts})

    def upload(self, source: LocalPath | GitRepository, field: str = "path", *, use_gitignore: bool = True) -> Upload:
        """Pack a path or a repository and store it. `field` is the spec's field that names it."""
        from warmfleet.client.uploads.packing import pack_path, pack_repository

        is_data = field != "workdir"
        if (source, is_data) not in self._uploaded:
            with tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES) as archive:
                if isinstance(source, GitRepository):
                    inner_path = pack_repository(source, archive, field)
                else:
                    path = locate(source, field)
                    inner_path = pack_path(path, archive, field, use_gitignore=use_gitignore, is_data=is_data)
                self._uploaded[source, is_data] = Upload(digest=self._store(archive), path=inner_path)
        return self._uploaded[source, is_data]

    def upload_items(self, items: Iterable[JsonValue]) -> Upload:
        """Store the items of a batch as one file with a line of JSON for each."""
        if isinstance(items, str | bytes | Mapping) or not isinstance(items, Iterable):
            raise InvalidInputError(f"A batch's items must be a list, not a {type(items).__name__}.")
        with tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES) as lines:
            for index, item in enumerate(items):
                lines.write(_item_line(index, item))
                if index >= MAX_BATCH_ITEMS or lines.tell() > MAX_BATCH_BYTES:
                    raise TooLargeError(
                        f"A batch may have {MAX_BATCH_ITEMS:,} items and {MAX_BATCH_BYTES // MIB} MiB. "
                        "Split it, or make each item a reference to more work."
                    )
            return Upload(digest=self._store(lines))

    def _read_requirements(self, source: LocalPath) -> Requirements | None:
        from warmfleet.client.uploads.requirements_files import read_requirements_file

        if source not in self._requirements:
            self._requirements[source] = read_requirements_file(locate(source, "requirements"))
        return self._requirements[source]

    def _replace(self, source: Source, field: str) -> Source:
        return self.upload(source, field) if isinstance(source, LocalPath | GitRepository) else source

    def _store(self, file: IO[bytes]) -> str:
        """Send a file unless the controller already has its content, and return its digest."""
        hashed = hashlib.sha256()
        file.seek(0)
        while block := file.read(MIB):
            hashed.update(block)
        digest = hashed.hexdigest()
        try:
            self._send(calls.has_file(digest))
        except NotFoundError:
            self._send(calls.put_file(digest, file))
        return digest


def locate(source: LocalPath, field: str) -> Path:
    """Return the path of a source: beside the spec if it exists there, else in the current folder."""
    path = os.path.expanduser(source.path)
    places = [os.path.join(source.spec_folder, path)] if source.spec_folder else []
    tried = list(dict.fromkeys(os.path.abspath(place) for place in [*places, path]))
    for place in tried:
        if os.path.exists(place):
            return Path(place)
    raise SpecError(f"{field}: {source.path} does not exist on this machine. Looked for {' and '.join(tried)}.")


def _read_tls(tls: Tls) -> Tls:
    key = tls.key_pem or _read_pem(tls.keyfile, "service.tls.keyfile")
    certificate = tls.cert_pem or _read_pem(tls.certfile, "service.tls.certfile")
    # The spec's folder is left out, so that moving the spec does not make a new version.
    files = {"keyfile": LocalPath(path=tls.keyfile.path), "certfile": LocalPath(path=tls.certfile.path)}
    return tls.model_copy(update={**files, "key_pem": key, "cert_pem": certificate})


def _read_pem(source: LocalPath, field: str) -> str:
    path = locate(source, field)
    try:
        with path.open("rb") as file:
            content = file.read(MIB + 1)
    except OSError as error:
        raise SpecError(f"{field}: cannot read {path}: {error.strerror}.") from None
    if len(content) > MIB or b"-----BEGIN " not in content:
        raise SpecError(f"{field}: {path} is not a PEM file, which has a line that starts with -----BEGIN.")
    return content.decode("ascii", errors="ignore")


def _item_line(index: int, item: JsonValue) -> bytes:
    try:
        line = _ENCODER.encode(item).encode()
    except (TypeError, ValueError, RecursionError) as error:
        # Only an item that the encoder refuses pays for the slower check, which names the part at fault.
        problem = f"Item {index} of the batch is not JSON"
        as_json(item, f"{problem}: item")
        raise InvalidInputError(f"{problem}: {error}.") from None
    if len(line) > MAX_ITEM_BYTES:
        raise TooLargeError(
            f"Item {index} of the batch has {len(line):,} bytes, and the limit is {MAX_ITEM_BYTES // KIB} KiB. "
            "Put the data in a file and make its path the item."
        )
    return line + b"\n"
