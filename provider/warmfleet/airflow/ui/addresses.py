"""Where the page lives, on an Airflow that may itself live under a path."""

from urllib.parse import urlencode, urlsplit

from airflow.sdk.configuration import conf

PREFIX = "/warmfleet"
NAVIGATION_ROUTE = "warmfleet"


def base_url() -> str:
    return str(conf.get("api", "base_url", fallback=""))


def airflow_path(path: str) -> str:
    return urlsplit(base_url()).path.rstrip("/") + path


def page_path(path: str) -> str:
    return airflow_path(PREFIX + path)


def framed_path(path: str, conn_id: str | None) -> str:
    """The page with Airflow's navigation around it. Airflow loads what follows the view's route into its frame."""
    query = f"?{urlencode({'conn': conn_id})}" if conn_id else ""
    return airflow_path(f"/plugin/{NAVIGATION_ROUTE}{page_path(path)}{query}")
