"""Limits a listing to one DAG, run or task instance."""

import re
from typing import Annotated

from fastapi import Depends, Query
from sqlalchemy import select

from warmfleet.airflow.compat import XComModel, create_session
from warmfleet.airflow.ui.access import Access
from warmfleet.airflow.ui.links import FleetLink
from warmfleet.model.base import Label
from warmfleet.model.identity import Owner
from warmfleet.model.views import Fleet


class ListingFilter:
    """The query parameters that name a DAG, a run or a task instance. With none of them, nothing is left out."""

    def __init__(
        self,
        dag_id: Label | None = None,
        run_id: Label | None = None,
        task_id: Label | None = None,
        map_index: Annotated[int | None, Query(ge=-1, le=2**31 - 1)] = None,
    ) -> None:
        given = {"dag_id": dag_id, "run_id": run_id, "task_id": task_id, "map_index": map_index}
        self.dag_id = dag_id
        self.fields = {name: value for name, value in given.items() if value is not None}

    def narrow(self, fleets: list[Fleet], access: Access) -> list[Fleet]:
        """Return the fleets that the DAG or run owns or is updating, or those that the task links to."""
        if "task_id" in self.fields:
            linked = self._linked_fleet_ids() if self.dag_id and access.on_dag("read", self.dag_id) else set()
            return [fleet for fleet in fleets if fleet.id in linked]
        if not self.fields:
            return fleets

        def matches(owner: Owner | None) -> bool:
            return access.is_local(owner) and all(getattr(owner, n, v) == v for n, v in self.fields.items())

        return [
            fleet
            for fleet in fleets
            if matches(fleet.owner) or any(matches(each.owner) for each in fleet.versions if each.status.pending)
        ]

    def _linked_fleet_ids(self) -> set[str]:
        """Return the fleets that the task's links name, since the controller knows a fleet's run but not its task."""
        of_task = [getattr(XComModel, name) == value for name, value in self.fields.items()]
        with create_session(scoped=False) as session:
            links = session.scalars(select(XComModel.value).where(XComModel.key == FleetLink().xcom_key, *of_task))
            return {found[1] for link in links if (found := re.search(r"/warmfleet/fleets/([\w-]+)", str(link)))}


ListingFilterDep = Annotated[ListingFilter, Depends(ListingFilter)]
