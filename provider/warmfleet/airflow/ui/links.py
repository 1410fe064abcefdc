"""The buttons on a task instance that lead to its job or fleet. Airflow stores their class paths."""

import logging
from typing import Any, ClassVar

from airflow.sdk import BaseOperator, BaseOperatorLink, BaseXCom, Context

from warmfleet.airflow.compat import XCom
from warmfleet.airflow.deployment.team_names import with_team
from warmfleet.airflow.ui.derived_link import OPERATORS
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
        link = framed_path(f"/{self.section}/{subject_id}", with_team(conn_id, _team_of(context)))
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
        else:
            self.withdraw(context)

    def withdraw(self, context: Context) -> None:
        """Keep Airflow from storing the link when the process exits, which costs a call to the API server."""
        instance: Any = context["ti"]
        task = instance.task
        task.operator_extra_links = tuple(each for each in task.operator_extra_links if type(each) is not type(self))


class JobLink(PageLink):
    """Leads to the task's job. It is stored only if `DerivedJobLink` cannot work it out."""

    name = "Warmfleet job"
    section = "jobs"

    def note(self, context: Context, conn_id: str | None, subject_id: int | str) -> str:
        if _can_be_derived(context, conn_id):
            self.withdraw(context)
        return super().note(context, conn_id, subject_id)

    def show(self, context: Context, conn_id: str | None, subject_id: int | str) -> None:
        if not _can_be_derived(context, conn_id):
            super().show(context, conn_id, subject_id)


class FleetLink(PageLink):
    """Leads to the task's service or pool."""

    name = "Warmfleet fleet"
    section = "fleets"


def _team_of(context: Context) -> str | None:
    return getattr(context.get("dag_run"), "team_name", None)


def _can_be_derived(context: Context, conn_id: str | None) -> bool:
    """Tell whether the task's `job_id`, as it stands in Airflow's table, is all that the link needs."""
    instance: Any = context["ti"]
    operator = type(instance.task)
    # With `multiple_outputs`, a key of the function's result may take the place of `job_id`.
    is_plain = not (conn_id or _team_of(context)) and XCom is BaseXCom and not instance.task.multiple_outputs
    return is_plain and OPERATORS.get(operator.__name__) == operator.__module__
