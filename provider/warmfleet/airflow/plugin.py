"""The Airflow plugin. Every Airflow process loads it, tasks included, so it imports next to nothing."""

from typing import Any

from warmfleet.airflow import listener
from warmfleet.airflow.compat import AirflowPlugin
from warmfleet.airflow.ui import registration
from warmfleet.airflow.ui.derived_link import DerivedJobLink
from warmfleet.airflow.xcoms import values


class WarmfleetPlugin(AirflowPlugin):
    """Adds the listener that cleans up after DAG runs, and Warmfleet's page in Airflow's UI."""

    name = "warmfleet"
    listeners = [listener]  # noqa: RUF012
    fastapi_apps = registration.fastapi_apps()
    external_views = registration.external_views()
    operator_extra_links = [DerivedJobLink()]  # noqa: RUF012

    @classmethod
    def on_load(cls, *args: Any, **kwargs: Any) -> None:
        from warmfleet.airflow.executor import log_view

        log_view.install()
        values.register()
