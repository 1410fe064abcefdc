"""Airflow's simple auth manager knows only roles. This one adds users with permissions on single DAGs."""

from airflow.api_fastapi.auth.managers.simple.simple_auth_manager import SimpleAuthManager

# user: (methods on the DAG page_links, whether on its logs, XComs and task instances too, methods on connections)
GRANTS = {
    "author": ({"GET", "PUT"}, True, set()),
    "pauser": ({"GET", "PUT"}, False, set()),
    "auditor": ({"GET"}, False, set()),
    "onlooker": (set(), False, {"GET"}),
}


class SingleDagAuthManager(SimpleAuthManager):
    def is_authorized_dag(self, *, method, user, access_entity=None, details=None):
        if user.username not in GRANTS:
            return super().is_authorized_dag(method=method, user=user, access_entity=access_entity, details=details)
        methods, everything, _ = GRANTS[user.username]
        return details.id == "page_links" and method in methods and (everything or access_entity is None)

    def is_authorized_connection(self, *, method, user, details=None):
        if user.username not in GRANTS:
            return super().is_authorized_connection(method=method, user=user, details=details)
        return method in GRANTS[user.username][2]
