"""Decides how a DAG bundle reaches a worker."""

import functools
import pkgutil
from pathlib import Path
from typing import Any, NamedTuple

from airflow.sdk import conf

from warmfleet.airflow.compat import DagBundlesManager, LocalDagBundle
from warmfleet.model.errors import InvalidInputError


class Bundle(NamedTuple):
    """A bundle whose `folder` is sent to the worker, or else one that the worker fetches as its `config` says."""

    config: dict[str, Any]  # its entry in [dag_processor] dag_bundle_config_list
    folder: Path | None = None

    @property
    def is_dags_folder(self) -> bool:
        return self.folder == Path(str(conf.get("core", "dags_folder"))).expanduser()


def bundle_for(name: str, dag_file: str) -> Bundle:
    """Return the named bundle, after checking that a folder which is to be sent has the DAG's file."""
    bundle = _configured(name)
    if bundle.folder is not None and not (bundle.folder / dag_file).exists():
        raise InvalidInputError(
            f"The scheduler has no file {bundle.folder / dag_file}, so it cannot send the DAG to a worker. "
            f"Give the scheduler the folder of the bundle {name!r}, or use a versioned bundle."
        )
    return bundle


@functools.cache
def _configured(name: str) -> Bundle:
    entries: Any = conf.getjson("dag_processor", "dag_bundle_config_list")
    # The bundles of Airflow's example DAGs have no entry, and are local.
    entry = next((each for each in entries if each["name"] == name), {"name": name})
    if "classpath" in entry and pkgutil.resolve_name(entry["classpath"]) is not LocalDagBundle:
        return Bundle(entry)
    return Bundle(entry, DagBundlesManager().get_bundle(name).path)  # type: ignore[no-untyped-call]
