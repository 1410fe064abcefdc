"""The URLs of the page, on an Airflow that may itself be served under a path."""

from urllib.parse import urlencode, urlsplit

from airflow.sdk import conf

PREFIX = "/warmfleet"
NAVIGATION_ROUTE = "warmfleet"


def base_url() -> str:
    return str(conf.get("api", "base_url", fallback=""))


def airflow_path(path: str) -> str:
    """Return the absolute path of one of Airflow's own addresses."""
    return urlsplit(base_url()).path.rstrip("/") + path


def page_path(path: str) -> str:
    """Return the absolute path of one of the page's addresses."""
    return airflow_path(PREFIX + path)


def framed_path(path: str, conn_id: str | None) -> str:
    """Return the path that shows the page inside Airflow's navigation.

    Airflow loads whatever follows the view's route into its frame.
    """
    query = f"?{urlencode({'conn': conn_id})}" if conn_id else ""
    return airflow_path(f"/plugin/{NAVIGATION_ROUTE}{page_path(path)}{query}")
