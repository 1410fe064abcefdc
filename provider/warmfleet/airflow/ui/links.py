"""The buttons on a task instance that lead to its job or fleet. Airflow stores their class paths."""

import logging
from typing import Any, ClassVar

from airflow.sdk import BaseOperator, BaseOperatorLink, BaseXCom, Context

from warmfleet.airflow.ui.urls import framed_path

logger = logging.getLogger(__name__)


class PageLink(BaseOperatorLink):
    """The base of the links to Warmfleet's page.

    Airflow stores a link when the task's process exits, and reads it from its own XCom table, whatever the XCom
    backend.
    """

    section: ClassVar[str]

    def get_link(self, operator: BaseOperator, *, ti_key: Any) -> str:
        # A task that has resumed is a new object, which knows the link only from the table.
        return getattr(operator, "_page_link", None) or BaseXCom.get_value(ti_key=ti_key, key=self.xcom_key) or ""

    def note(self, context: Context, conn_id: str | None, subject_id: int | str) -> str:
        """Remember the link for Airflow to store when the process exits, which is enough for a task about to end."""
        link = framed_path(f"/{self.section}/{subject_id}", conn_id)
        instance: Any = context["ti"]
        instance.task._page_link = link
        return link

    def show(self, context: Context, conn_id: str | None, subject_id: int | str) -> None:
        """Store the link now, so that it is there while the task runs."""
        link = self.note(context, conn_id, subject_id)
        try:
            instance: Any = context["ti"]
            BaseXCom.set(
                self.xcom_key,
                link,
                dag_id=instance.dag_id,
                task_id=instance.task_id,
                run_id=instance.run_id,
                map_index=instance.map_index,
            )
        except Exception:
            logger.debug("The link is not worth failing the task for, and comes when the worker exits", exc_info=True)


class JobLink(PageLink):
    """Leads to the task's job."""

    name = "Warmfleet job"
    section = "jobs"


class FleetLink(PageLink):
    """Leads to the task's service or pool."""

    name = "Warmfleet fleet"
    section = "fleets"
