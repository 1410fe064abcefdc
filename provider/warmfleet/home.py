"""Names the files and folders in the controller's state folder, `WARMFLEET_HOME`."""

import fcntl
import os
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Home:
    """A state folder. Its properties give the path of each thing in it, whether or not that exists yet."""

    path: Path

    @classmethod
    def locate(cls) -> "Home":
        """Return the folder that `WARMFLEET_HOME` names, or else `~/.warmfleet`."""
        return cls(Path(os.environ.get("WARMFLEET_HOME") or "~/.warmfleet").expanduser().absolute())

    def create(self) -> None:
        """Create the folder if it is missing, and make it private to its owner."""
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        # A mounted volume may belong to someone else, and then its mode is theirs to set.
        if self.path.stat().st_uid == os.getuid():
            self.path.chmod(0o700)

    @property
    def config(self) -> Path:
        return self.path / "config.yaml"

    @property
    def database(self) -> Path:
        return self.path / "state.db"

    @property
    def secret_key(self) -> Path:
        """The key that encrypts secrets in the database."""
        return self.path / "secret.key"

    @property
    def token(self) -> Path:
        """The file of tokens with full access, one on each line. Clients on this machine use the first."""
        return self.path / "token"

    @property
    def read_only_token(self) -> Path:
        """The file of tokens that can only read, one on each line."""
        return self.path / "token.read-only"

    @property
    def address(self) -> Path:
        """A JSON file with the last controller's `id`, `url`, `port`, `pid` and `create_time`. It stays after exit."""
        return self.path / "controller.json"

    @property
    def controller_lock(self) -> Path:
        """The file that the running controller holds locked with `flock`."""
        return self.path / "controller.lock"

    @property
    def controller_log(self) -> Path:
        return self.path / "controller.log"

    @property
    def ids(self) -> Path:
        """The highest numbers given to jobs, replicas and versions, which a restored database would not know."""
        return self.path / "ids.json"

    @property
    def ids_stamp(self) -> Path:
        """The file that proves that `ids` is not a copy."""
        return self.path / "ids.stamp"

    @property
    def folder_id(self) -> Path:
        """A random name for this very folder, by which the local backend tells its host from another."""
        return self.path / "folder.id"

    @property
    def files(self) -> Path:
        """The folder of uploads and of jobs' outputs."""
        return self.path / "files"

    @property
    def logs(self) -> Path:
        return self.path / "logs"

    @property
    def cache(self) -> Path:
        """The environments and the ~/.cache of local workers, unless `local.cache_folder` names another place."""
        return self.path / "cache"

    @property
    def replicas(self) -> Path:
        return self.path / "replicas"

    @property
    def balancers(self) -> Path:
        return self.path / "balancers"


def write_private(path: Path, text: str) -> None:
    """Replace a file atomically and durably, and make it readable by its owner alone."""
    descriptor, temporary = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with os.fdopen(descriptor, "w", encoding="utf-8") as file:
            file.write(text)
            file.flush()
            flush_to_disk(file.fileno())
        os.replace(temporary, path)
    except BaseException:
        os.unlink(temporary)
        raise
    flush_folder(path.parent)


def flush_to_disk(descriptor: int) -> None:
    """Return once what was written would outlive a power cut. On macOS, `fsync` leaves it in the drive's cache."""
    if sys.platform == "darwin":
        fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
    else:
        os.fsync(descriptor)


def flush_folder(folder: Path) -> None:
    """Make the names in a folder durable."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        flush_to_disk(descriptor)
    finally:
        os.close(descriptor)
