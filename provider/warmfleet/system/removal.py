"""Delete what a user's script has left on disk."""

from __future__ import annotations

import contextlib
import os


def remove(path: str) -> None:
    """Delete as much as can be of a file or folder, even if a script has made parts of it read-only."""
    with contextlib.suppress(OSError):
        if os.path.islink(path) or not os.path.isdir(path):
            os.unlink(path)
            return
        import shutil  # only here, as it adds to the memory of every agent that loads it

        shutil.rmtree(path, ignore_errors=True)
        os.chmod(path, 0o700)
        for parent, names, _ in os.walk(path):
            for folder in (os.path.join(parent, name) for name in names):
                if not os.path.islink(folder):
                    os.chmod(folder, 0o700)
        shutil.rmtree(path, ignore_errors=True)
