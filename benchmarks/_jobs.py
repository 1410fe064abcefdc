"""Jobs as Airflow submits them: each has a key, which the controller must look up."""

import uuid

from warmfleet.model.requests import NewJob
from warmfleet.spec import load_spec


def new_key() -> str:
    return uuid.uuid4().hex


def keyed(specs) -> list[NewJob]:
    """A spec that is listed several times is read once, as `submit_many` would."""
    loaded = {key: load_spec(spec, kind="job") for key, spec in {id(spec): spec for spec in specs}.items()}
    return [NewJob(spec=loaded[id(spec)], key=new_key()) for spec in specs]
