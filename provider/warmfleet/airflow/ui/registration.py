"""What the plugin declares of the page. Every task imports this module, so the application is built on first use."""

import asyncio
from typing import Any

from warmfleet.airflow.ui.urls import NAVIGATION_ROUTE, PREFIX, page_path

_RUN = "/run?dag_id={DAG_ID}&run_id={RUN_ID}"


class LazyApp:
    """An ASGI application that builds the real application at its first request."""

    def __init__(self) -> None:
        self._app: Any = None

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        if self._app is None:
            self._app = await asyncio.to_thread(_build)
        await self._app(scope, receive, send)


def _build() -> Any:
    from warmfleet.airflow.ui.app import create_app

    return create_app()


def fastapi_apps() -> list[dict[str, Any]]:
    return [{"name": "Warmfleet", "app": LazyApp(), "url_prefix": PREFIX}]


def external_views() -> list[dict[str, Any]]:
    """Return the page's entry in Airflow's navigation, and its tabs on a DAG run and a task instance."""
    common = {"name": "Warmfleet", "icon": page_path("/static/latest/icon.svg")}
    places = [
        ("nav", NAVIGATION_ROUTE, "/"),
        ("dag_run", "warmfleet-run", _RUN),
        ("task_instance", "warmfleet-task", _RUN + "&task_id={TASK_ID}&map_index={MAP_INDEX}"),
    ]
    return [
        {**common, "destination": place, "url_route": route, "href": page_path(path), "nav_top_level": place == "nav"}
        for place, route, path in places
    ]
