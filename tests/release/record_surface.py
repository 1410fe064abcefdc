"""Record the public surface of the installed release. Once it is released, its record never changes."""

import contextlib
import json
import os
import tempfile
from pathlib import Path

from tests.release import snapshot
from tests.support.controller import Controller
from warmfleet import __version__


def record(folder):
    # Importing Airflow reads its home and writes to it.
    os.environ["AIRFLOW_HOME"] = str(folder / "airflow")
    from tests.release.commands import commands
    from tests.release.in_airflow import provider, run_every_task, stored_paths
    from tests.release.python_api import python_api
    from tests.release.routes import routes

    with contextlib.closing(Controller(folder / "controller")) as controller:
        xcoms, deferrals = run_every_task(controller.start(), folder)
        surfaces = {
            "python": python_api(recording=True),
            "commands": commands(folder),
            "routes": routes(controller),
            "provider": provider(),
            "xcoms": xcoms,
        }
    target = snapshot.SURFACES / __version__
    target.mkdir(parents=True)
    for name, surface in surfaces.items():
        snapshot.write(target / f"{name}.txt", surface)
    (target / "paths.txt").write_text("".join(f"{path}\n" for path in stored_paths()))
    (target / "deferrals.jsonl").write_text("".join(f"{json.dumps(each)}\n" for each in deferrals))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        record(Path(temporary))
