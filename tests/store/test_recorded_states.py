import contextlib
import json
import shutil
import sqlite3

import pytest
import requests

from tests.store.record_state import CACHED, ENDED_OWNER, OWNER, SETTINGS, STATES, TASK, readings
from tests.support.controller import Controller
from warmfleet import __version__
from warmfleet.model.errors import StaleError
from warmfleet.model.identity import Work
from warmfleet.model.requests import Cache

LATER = OWNER.model_copy(update={"run_id": "later"})


def known_part(found, recorded):
    """What was found, without the fields that later releases have added."""
    if isinstance(found, dict) and isinstance(recorded, dict):
        return {name: known_part(found.get(name), value) for name, value in recorded.items()}
    if isinstance(found, list) and isinstance(recorded, list) and len(found) == len(recorded):
        return list(map(known_part, found, recorded))
    return found


@pytest.mark.parametrize("release", sorted({__version__, *(path.name for path in STATES.iterdir())}))
def test_the_state_of_every_release_opens_whole_and_its_work_goes_on(release, tmp_path):
    shutil.copytree(STATES / release, tmp_path / "home")
    with contextlib.closing(Controller(tmp_path / "home", **SETTINGS)) as controller:
        with contextlib.closing(sqlite3.connect(controller.home.database)) as database:
            database.executescript((STATES / release / "state.sql").read_text())
        recorded = json.loads((STATES / release / "readings.json").read_text())
        assert known_part(readings(controller.start()), recorded) == recorded
        with controller.client() as client:
            retry = Work(task_id="task", try_number=2)
            job = client.submit(TASK, pool="pool", secrets={"KEY": "12345"}, owner=OWNER, work=retry)
            assert f"jobs/{job.id}" in recorded["jobs"]
            client.resize("pool", 1)
            assert client.wait(job, timeout=90).result == ["kept", 5]
            if release != "0.1.0":
                client.apply_pool("removed", {"pool": {}, "resources": {"hourly_cost": 2}})
                again = client.submit(CACHED, pool="removed", owner=LATER, work=Work(task_id="first"), cache=Cache())
                assert f"jobs/{client.wait(again, timeout=90).cached_from}" in recorded["jobs"]
            with pytest.raises(StaleError):
                client.submit({"run": "true"}, pool="pool", owner=ENDED_OWNER)
            token = {"Authorization": "Bearer of-the-service"}
            assert requests.get(client.status("service").endpoint, headers=token, timeout=90).ok
