"""The methods of `Client` that deal with services and pools."""

import functools
import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypedDict

from warmfleet.client.deadline import POLL_SECONDS, Deadline
from warmfleet.client.handles import FleetHandle, FleetRef, missing_fleet, require_kind
from warmfleet.client.http import calls
from warmfleet.client.http.calls import LogSource
from warmfleet.client.http.wire import Call, T, build, with_query
from warmfleet.client.sync.base import BaseClient
from warmfleet.client.waiting.waiters import FleetWaiter, version_to_await
from warmfleet.model.base import FleetKind, UpdateMode
from warmfleet.model.errors import ConflictError, FleetFailedError, InvalidInputError, NotFoundError, WarmfleetError
from warmfleet.model.identity import Owner
from warmfleet.model.requests import ApplyFleet, Prewarm, Promote, RemoveFleet, Resize, Rollback
from warmfleet.model.views import Applied, Event, Fleet, LogPage, Removal, Sample, VersionDetail
from warmfleet.spec import SpecInput, load_spec

if TYPE_CHECKING:
    from typing_extensions import Unpack

IfExists = Literal["update", "reuse", "fail", "same"]
OnChange = Callable[[Fleet], object]

# On a busy controller something always changes, so a wait on the whole change feed pauses between its reads.
_FEED_PAUSE_SECONDS = 0.5


class ApplyOptions(TypedDict, total=False):
    """The keyword arguments that `apply_pool` and `apply_service` pass on to `apply`."""

    envs: Mapping[str, Any] | None
    secrets: Mapping[str, Any] | None
    overrides: Mapping[str, Any] | None
    folder: str | os.PathLike[str] | None
    mode: UpdateMode
    promote: bool
    if_exists: IfExists
    must_exist: bool
    owner: Owner | None
    owned: bool
    request_id: str | None
    wait: bool
    timeout: float | None


class FleetMethods(BaseClient):
    def apply_pool(self, name: FleetRef | None, spec: SpecInput, **options: "Unpack[ApplyOptions]") -> Applied:
        """Create or update a pool, and return once it is registered. See `apply`."""
        return self.apply(name, spec, kind="pool", **options)

    def apply_service(self, name: FleetRef | None, spec: SpecInput, **options: "Unpack[ApplyOptions]") -> Applied:
        """Create or update a service, and return once its endpoint listens. See `apply`."""
        return self.apply(name, spec, kind="service", **options)

    def apply(
        self,
        name: FleetRef | None,
        spec: SpecInput,
        *,
        kind: FleetKind,
        envs: Mapping[str, Any] | None = None,
        secrets: Mapping[str, Any] | None = None,
        overrides: Mapping[str, Any] | None = None,
        folder: str | os.PathLike[str] | None = None,
        mode: UpdateMode = "rolling",
        promote: bool = True,
        if_exists: IfExists = "update",
        must_exist: bool = False,
        owner: Owner | None = None,
        owned: bool = False,
        request_id: str | None = None,
        wait: bool = True,
        timeout: float | None = None,
    ) -> Applied:
        """Upload the spec's files and apply it. `ApplyFleet` describes most of the options.

        :param name: None takes the spec's name, or makes one up. A handle must name a fleet that still exists.
        :param folder: where a relative spec path is looked for first.
        :param request_id: a repeat of a call with the same id gets the version that the first call made.
        :param wait: whether to wait, for at most `timeout` seconds, until the fleet is registered.
        """
        loaded = load_spec(spec, kind=kind, envs=envs, secrets=secrets, overrides=overrides, folder=folder)
        controller_id = None
        if name is None:
            name = loaded.name or f"{kind}-{os.urandom(3).hex()}"
        elif not isinstance(name, str):
            existing = self.status(name, kind=kind)
            name, controller_id, must_exist = existing.name, existing.controller_id, True
        request = build(
            ApplyFleet,
            name=name,
            spec=loaded,
            request_id=request_id or calls.new_request_id(),
            if_exists=if_exists,
            must_exist=must_exist,
            mode=mode,
            promote=promote,
            owner=owner,
            owned=owned,
        )
        request = request.model_copy(update={"spec": self._uploader().prepare(loaded)})
        applied = self._remember(self._send(calls.apply(request, controller_id)))
        if not wait:
            return applied
        waiter = FleetWaiter(FleetHandle.of(applied), "registered", Deadline(timeout))
        return applied.model_copy(update={"fleet": self._reach(waiter, applied.fleet)})

    def wait_found(self, name: str, timeout: float | None = None, *, kind: FleetKind | None = None) -> Fleet | None:
        """Wait until someone has applied a fleet of this name. Return None if the time passes first."""
        deadline = Deadline(timeout)
        while True:
            revision = self._send(calls.changes(None, 0)).revision
            if (found := self.find(name, kind=kind)) or deadline.passed:
                return found
            self._send(calls.changes(revision, deadline.poll()))
            time.sleep(deadline.poll(_FEED_PAUSE_SECONDS))

    def wait_registered(self, fleet: FleetRef, timeout: float | None = None, *, kind: FleetKind | None = None) -> Fleet:
        """Return the fleet once a pool takes jobs or a service's endpoint listens. No replica need be ready."""
        deadline = Deadline(timeout)
        current = self.status(fleet, kind=kind)
        return self._reach(FleetWaiter(FleetHandle.of(current), "registered", deadline), current)

    def wait_ready(
        self,
        fleet: FleetRef,
        timeout: float | None = None,
        *,
        version: int | None = None,
        kind: FleetKind | None = None,
        on_change: OnChange | None = None,
        keepalive_seconds: float | None = None,
    ) -> Fleet:
        """Return the fleet once a version is ready; raise `FleetFailedError` if it never will be.

        :param version: by default the version that this client or the handle last applied, else whichever is wanted.
        :param on_change: called with the fleet at first and whenever it has changed.
        :param keepalive_seconds: how often to push the fleet's default lifetime back meanwhile.
        """
        deadline = Deadline(timeout)
        current = self.status(fleet, kind=kind)
        version = version_to_await(fleet, version, self._applied_versions.get(current.id))
        waiter = FleetWaiter(FleetHandle.of(current), "ready", deadline, version=version, on_change=on_change)
        return self._reach(waiter, current, keepalive_seconds)

    def poll_fleet(self, fleet: FleetRef, *, after: int, wait: float = POLL_SECONDS) -> Fleet:
        """Return the fleet once its revision is above `after`, or as it is after at most `wait` seconds."""
        return self._send(calls.fleet(self._handle(fleet), after, wait))

    def down(
        self,
        fleet: FleetRef | list[Fleet] | None = None,
        cancel_jobs: bool = False,
        purge: bool = False,
        *,
        pattern: str | None = None,
        kind: FleetKind | None = None,
        owner: Owner | None = None,
        wait: bool = True,
        timeout: float | None = None,
        on_change: OnChange | None = None,
    ) -> list[Removal]:
        """Remove a fleet, a list of them or all that match a glob, and return once they are gone. It is safe to repeat.

        One fleet that refuses or fails does not stop the others; its error is raised at the end. After a `purge`,
        each `Removal.leaked` lists what may still be running.
        """
        if (fleet is None) == (pattern is None) or pattern == "":
            raise InvalidInputError("Give either a fleet's name or handle, or `pattern`.")
        deadline = Deadline(timeout)
        request = build(RemoveFleet, cancel_jobs=cancel_jobs, purge=purge, owner=owner)
        problems: list[WarmfleetError] = []
        removals: list[tuple[FleetHandle, Removal]] = []
        for handle in self._matching(fleet, pattern, kind):
            try:
                removal = self._send(call := calls.change_fleet(handle, "down", request, Removal))
                # The controller holds a purge open, and only the answer that sees it end knows what has leaked.
                while purge and wait and not (removal.gone or deadline.passed):
                    removal = self._send(call)
                removals.append((handle, removal.model_copy(update={"name": handle.name})))
            except ConflictError as error:
                problems.append(error)
        for handle, removal in removals:
            self._applied_versions.pop(handle.id, None)
            if wait and not removal.gone:
                try:
                    self._wait_gone(handle, deadline, on_change)
                except FleetFailedError as error:
                    problems.append(error)
        if problems:
            leaks = [f"May have leaked: {leaked}" for _, removal in removals for leaked in removal.leaked]
            raise type(problems[0])("\n".join([*map(str, problems), *leaks]))
        return [removal.model_copy(update={"gone": removal.gone or wait}) for _, removal in removals]

    def wait_gone(self, fleet: FleetRef, timeout: float | None = None) -> None:
        """Return once the fleet is not found; raise `FleetFailedError` if its removal fails."""
        deadline = Deadline(timeout)
        for handle in self._matching(fleet, None, None):
            self._wait_gone(handle, deadline, None)

    def resize(self, fleet: FleetRef, min_replicas: int, max_replicas: int | None = None) -> Applied:
        """Change a fleet's size without restarting any replica."""
        request = build(Resize, min_replicas=min_replicas, max_replicas=max_replicas)
        return self._remember(self._send(calls.change_fleet(self._handle(fleet), "resize", request, Applied)))

    def prewarm(
        self, pool: FleetRef, seconds: float, deployment: str, dag_id: str, run_at: float, *, begun: bool = False
    ) -> Fleet:
        """Keep a shared pool awake for a DAG's run, and return at once. `Prewarm` describes the arguments."""
        request = build(Prewarm, seconds=seconds, deployment=deployment, dag_id=dag_id, run_at=run_at, begun=begun)
        return self._send(calls.change_fleet(self._handle(pool, "pool"), "prewarm", request, Fleet))

    def promote(self, service: FleetRef, version: int | None = None) -> Applied:
        """Move traffic to a gated version: `version`, else the handle's, else whichever is pending."""
        request = build(Promote, version=_chosen_version(service, version))
        handle = self._handle(service, "service")
        return self._remember(self._send(calls.change_fleet(handle, "promote", request, Applied)))

    def rollback(
        self, fleet: FleetRef, version: int | None = None, *, to_version: int | None = None, keep_size: bool = False
    ) -> Applied:
        """Discard a pending version, chosen as in `promote`; or apply `to_version` again, as a new version.

        :param keep_size: keep the fleet's present size, instead of going back to the size of `to_version` too
        """
        pending = _chosen_version(fleet, version) if to_version is None else version
        request = build(Rollback, version=pending, to_version=to_version, keep_size=keep_size)
        applied = self._send(calls.change_fleet(self._handle(fleet), "rollback", request, Applied))
        if to_version is not None:
            return self._remember(applied)
        self._applied_versions.pop(applied.fleet.id, None)
        return applied

    def replica_down(self, fleet: FleetRef, replica: int, *, purge: bool = False) -> Fleet:
        """Ask for one replica to be drained, stopped and replaced, and return at once.

        :param purge: forget the replica even if its backend cannot confirm that it has stopped.
        """
        verb = with_query(f"replicas/{replica:d}/down", purge=purge or None)
        return self._send(calls.change_fleet(self._handle(fleet), verb, None, Fleet))

    def removed_fleets(
        self,
        name: str | None = None,
        *,
        kind: FleetKind | None = None,
        ids: Sequence[str] = (),
        deployment: str | None = None,
        dag_id: str | None = None,
        run_id: str | None = None,
        before: float | None = None,
        limit: int = 50,
    ) -> list[Fleet]:
        """Return fleets that have been removed, the latest first. `last_known` adds a fleet's spec and replicas.

        :param before: for the next page, the `removed_at` of the last fleet on this one.
        """
        run = {"deployment": deployment, "dag_id": dag_id, "run_id": run_id}
        return self._send(calls.removed_fleets(name=name, kind=kind, id=list(ids), before=before, limit=limit, **run))

    def last_known(self, fleet: FleetRef, *, kind: FleetKind | None = None) -> Fleet:
        """Return the fleet as `status` does or, if it has been removed, as it was then.

        A name that no fleet has now stands for the last fleet that had it.
        """
        if isinstance(fleet, str):
            if current := self.find(fleet, kind=kind):
                return current
            if not (removed := self.removed_fleets(fleet, kind=kind, limit=1)):
                raise self._transport.locator.explain(missing_fleet(fleet, kind))
            fleet = removed[0]
        return self._send(calls.last_known_fleet(self._handle(fleet, kind)))

    def versions(self, fleet: FleetRef) -> list[VersionDetail]:
        """Return the fleet's versions."""
        return self._read_kept(functools.partial(calls.fleet_records, self._handle(fleet), "versions", VersionDetail))

    def events(self, fleet: FleetRef, limit: int | None = None) -> list[Event]:
        """Return the fleet's recorded events."""
        return self._read_kept(
            functools.partial(calls.fleet_records, self._handle(fleet), "events", Event, limit=limit)
        )

    def samples(self, fleet: FleetRef) -> list[Sample]:
        """Return the recorded samples of the fleet's load and size."""
        return self._read_kept(functools.partial(calls.fleet_records, self._handle(fleet), "samples", Sample))

    def fleet_log_page(
        self,
        fleet: FleetRef,
        replica: int | None = None,
        *,
        source: LogSource = "replica",
        offset: int | None = None,
        tail: int | None = None,
        limit: int | None = None,
        wait: float = 0,
    ) -> LogPage:
        """Return part of the log of a replica, of the balancer, or of the controller for this fleet."""
        query = {"source": source, "replica": replica, "offset": offset, "tail": tail, "limit": limit}
        return self._read_kept(functools.partial(calls.fleet_log_page, self._handle(fleet), wait, **query))

    def fleet_logs(
        self, fleet: FleetRef, replica: int | None = None, *, source: LogSource = "replica", tail: int | None = None
    ) -> str:
        """Return the log so far of a replica, of the balancer, or of the controller for this fleet."""
        return "".join(
            page.text for page in self.follow_fleet_logs(fleet, replica, source=source, tail=tail, follow=False)
        )

    def follow_fleet_logs(
        self,
        fleet: FleetRef,
        replica: int | None = None,
        *,
        source: LogSource = "replica",
        tail: int | None = None,
        follow: bool = True,
    ) -> Iterator[LogPage]:
        """Yield pages with text until the log is complete or no longer kept. Without `follow`, never wait."""
        handle = self._handle(fleet)
        page = self.fleet_log_page(handle, replica, source=source, offset=0 if tail is None else None, tail=tail)
        size = page.size
        while True:
            if page.text:
                yield page
            if page.complete or (not follow and (page.next_offset >= size or not page.text)):
                return
            try:
                wait = POLL_SECONDS if follow else 0
                page = self.fleet_log_page(handle, replica, source=source, offset=page.next_offset, wait=wait)
            except NotFoundError:
                return

    def _read_kept(self, call: Callable[..., Call[T]]) -> T:
        """Read from a fleet that may have been removed. The first call is one that a 0.1.0 controller takes too."""
        try:
            return self._send(call())
        except NotFoundError:
            return self._send(call(removed=True))

    def _remember(self, applied: Applied) -> Applied:
        """Note the version that this client has applied, which `wait_ready` then waits for by default."""
        self._applied_versions[applied.fleet.id] = applied.version
        return applied

    def _matching(
        self, fleet: FleetRef | list[Fleet] | None, pattern: str | None, kind: FleetKind | None
    ) -> list[FleetHandle]:
        """Return handles for the given fleets or for those that match a glob. A name that no fleet has is left out."""
        if isinstance(fleet, list):
            return [handle for each in fleet for handle in self._matching(each, None, kind)]
        if fleet is None:
            return [FleetHandle.of(each) for each in self.fleets(pattern=pattern, kind=kind)]
        found = self.find(fleet) if isinstance(fleet, str) else fleet
        if found is None:
            return []
        handle = FleetHandle.of(found)
        require_kind(handle, kind)
        return [handle]

    def _wait_gone(self, handle: FleetHandle, deadline: Deadline, on_change: OnChange | None) -> None:
        if current := self.find(handle):
            self.wait_for(FleetWaiter(handle, "gone", deadline, on_change=on_change), current=current)


def _chosen_version(fleet: FleetRef, version: int | None) -> int | None:
    """Return the version that was given, else the handle's version."""
    return version if version is not None or isinstance(fleet, str) else FleetHandle.of(fleet).version
