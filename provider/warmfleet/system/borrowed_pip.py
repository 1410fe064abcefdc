"""Give a virtual environment a `pip` without installing one, which takes seconds."""

from __future__ import annotations

import glob
import os

_SCRIPT = '#!/bin/sh\nexec "${0%/*}/python" -m pip "$@"\n'


def lend_pip(venv: str, source: str | None, link_folder: str) -> None:
    """Have the environment use the pip at `source`: its package's folder, or a wheel. `link_folder` is made for it.

    The borrowed pip lies outside and has no metadata, so `pip install --upgrade pip` shadows it and removes nothing.
    """
    for packages in glob.glob(os.path.join(glob.escape(venv), "lib", "*", "site-packages")):
        version = os.path.basename(os.path.dirname(packages)).removeprefix("python")
        # Even with no pip to borrow these are written, or `pip` would be the next on the PATH, such as Airflow's.
        for script in (os.path.join(venv, "bin", name) for name in ("pip", "pip3", f"pip{version}")):
            if not os.path.exists(script):
                with open(script, "w") as file:
                    file.write(_SCRIPT)
                os.chmod(script, 0o755)
        if source is None:
            continue
        if os.path.isdir(source):
            os.mkdir(link_folder)
            os.symlink(source, os.path.join(link_folder, "pip"))
        with open(os.path.join(packages, "warmfleet-pip.pth"), "w") as file:
            file.write(f"{link_folder if os.path.isdir(source) else source}\n")
