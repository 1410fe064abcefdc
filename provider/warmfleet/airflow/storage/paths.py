"""Paths in local folders and object stores, and the one way in which a file is put there."""

import contextlib
import os
import posixpath
import secrets
from pathlib import Path
from typing import TYPE_CHECKING, Any

from warmfleet.model.errors import InvalidInputError

if TYPE_CHECKING:
    from airflow.sdk import ObjectStoragePath

_LOCAL = ("", "file", "local")
# In these stores an object appears only once its upload is complete, and a rename is a second copy.
_OBJECT_STORES = ("s3", "s3a", "s3n", "gs", "gcs", "abfs", "abfss", "adl", "az")


def storage_path(value: Any, argument: str, folder: Path | None = None) -> "ObjectStoragePath":
    """Return an argument as a path whose file system is ready for use.

    :param folder: where a relative path starts. Without it, a relative path is refused.
    """
    from airflow.sdk import ObjectStoragePath  # imported late, since most tasks name no path

    if not isinstance(value, ObjectStoragePath):
        if not isinstance(value, str | os.PathLike) or not (value := os.fspath(value).strip()):
            raise InvalidInputError(f"`{argument}` is {value!r}. Give a path, a URL or an ObjectStoragePath.")
        if "://" not in value:
            value = os.path.join(folder or "", os.path.expanduser(value))
            if not os.path.isabs(value):
                raise InvalidInputError(f"`{argument}` is the relative path {value!r}. Give a whole path or a URL.")
    try:
        path = value if isinstance(value, ObjectStoragePath) else ObjectStoragePath(value)
        if isinstance(value, str) and value.endswith("?"):
            # At the end of a URL, Airflow takes this wildcard for an empty query, and drops it.
            parent, slash, name = value.rpartition("/")
            path = ObjectStoragePath(parent + slash) / name
        path.fs  # noqa: B018
    except (ImportError, ValueError) as error:
        raise InvalidInputError(
            f"`{argument}`: Airflow cannot reach {value}: {str(error).rstrip('.')}. Install the provider of that "
            "store in Airflow, such as apache-airflow-providers-amazon[s3fs] for S3."
        ) from None
    return path


def is_local(path: "ObjectStoragePath") -> bool:
    return path.protocol in _LOCAL


def publish(source: Path, target: "ObjectStoragePath") -> None:
    """Copy a local file to `target`, which at any moment is either as it was before or the whole new file."""
    store = target.fs
    if target.protocol in _OBJECT_STORES:
        store.put_file(os.fspath(source), target.path)
        return
    if store.isdir(target.path):
        raise InvalidInputError(f"{target} is a folder, so no file can take its name. Remove it, or write elsewhere.")
    folder = posixpath.dirname(target.path)
    partial = posixpath.join(folder, f".warmfleet-{secrets.token_hex(8)}.partial")
    store.makedirs(folder, exist_ok=True)
    try:
        store.put_file(os.fspath(source), partial)
        if is_local(target):
            # Otherwise a power cut could keep the new name and lose the content.
            with open(partial, "rb") as file:
                os.fsync(file.fileno())
        store.mv(partial, target.path)
    except BaseException:
        with contextlib.suppress(OSError):
            store.rm_file(partial)
        raise
