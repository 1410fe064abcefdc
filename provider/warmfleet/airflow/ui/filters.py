"""Limits a listing to one DAG, run or task instance."""

import re
from typing import Annotated
from urllib.parse import unquote_plus

from fastapi import Depends, Query
from sqlalchemy import select

from warmfleet.airflow.compat import XComModel, create_session
from warmfleet.airflow.ui.access import Access
from warmfleet.airflow.ui.links import FleetLink, PageLink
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
        """Return the fleets that the DAG or run owns or has updated, and those that its tasks link to."""
        if not self.fields:
            return fleets
        linked = self.linked_fleet_ids(access)
        if "task_id" in self.fields:
            return [fleet for fleet in fleets if fleet.id in linked]

        def matches(owner: Owner | None) -> bool:
            return access.is_local(owner) and all(getattr(owner, n, v) == v for n, v in self.fields.items())

        return [
            fleet
            for fleet in fleets
            if fleet.id in linked or matches(fleet.owner) or any(matches(each.owner) for each in fleet.versions)
        ]

    def linked_fleet_ids(self, access: Access) -> set[str]:
        """The controller knows neither the task that made a fleet, nor every run that has used a shared one."""
        return {fleet_id for fleet_id, _ in self.links(FleetLink(), access)}

    def links(self, kind: PageLink, access: Access) -> list[tuple[str, str | None]]:
        """Return the id and the connection that each stored link of the run or task leads to."""
        if not (self.dag_id and self.fields.keys() & {"run_id", "task_id"} and access.on_dag("read", self.dag_id)):
            return []
        in_scope = [getattr(XComModel, name) == value for name, value in self.fields.items()]
        with create_session(scoped=False) as session:
            stored = session.scalars(select(XComModel.value).where(XComModel.key == kind.xcom_key, *in_scope)).all()
        # A value may be the link itself, or the link as JSON.
        pattern = re.compile(rf'/warmfleet/{kind.section}/([\w-]{{1,100}})(?:\?conn=([^"&]+))?')
        found = filter(None, (pattern.search(str(link)) for link in stored))
        return list(dict.fromkeys((each[1], each[2] and unquote_plus(each[2])) for each in found))


ListingFilterDep = Annotated[ListingFilter, Depends(ListingFilter)]
