"""The Airflow plugin. Every Airflow process loads it, each task's too, so it imports next to nothing."""

from airflow.sdk.plugins_manager import AirflowPlugin

from warmfleet.airflow import listener
from warmfleet.airflow.ui import registration


class WarmfleetPlugin(AirflowPlugin):
    name = "warmfleet"
    listeners = [listener]  # noqa: RUF012
    fastapi_apps = registration.fastapi_apps()
    external_views = registration.external_views()
