"""Reading a folder that live processes are changing."""

import contextlib
import os
from pathlib import Path


def contents_under(folder):
    """The bytes of each regular file under `folder`, by path. A file that is removed meanwhile is left out."""
    contents = {}
    for parent, _, names in os.walk(folder):
        for name in names:
            path = Path(parent, name)
            with contextlib.suppress(FileNotFoundError):
                if path.is_file() and not path.is_symlink():
                    contents[path] = path.read_bytes()
    return contents
