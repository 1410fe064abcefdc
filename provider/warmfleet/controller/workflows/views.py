"""Fleets and jobs as callers see them."""

from dataclasses import dataclass

from warmfleet.controller.jobs.dispatcher import Dispatcher
from warmfleet.controller.jobs.queues import Queues
from warmfleet.controller.replicas.factory import describe_resources
from warmfleet.controller.state import entities
from warmfleet.controller.state.memory import State
from warmfleet.controller.state.resolutions import Resolutions
from warmfleet.model.records import JobRecord
from warmfleet.model.spec import Spec
from warmfleet.model.statuses import JobStatus, VersionStatus
from warmfleet.model.usage import combined
from warmfleet.model.views import Attempt, BatchProgress, Fleet, Job, Replica, Version, VersionDetail
from warmfleet.policy.autoscaling import can_autoscale
from warmfleet.store.logs import LogStore, replica_log

_LISTED_VERSIONS = 10


@dataclass(eq=False)
class Views:
    _state: State
    _logs: LogStore
    _queues: Queues
    _dispatcher: Dispatcher
    _resolutions: Resolutions
    _endpoint_host: str

    def fleet(self, fleet: entities.Fleet) -> Fleet:
        wanted = fleet.wanted_version
        pool = self._queues.pool(fleet) if fleet.kind == "pool" else None
        ready = [replica for replica in fleet.replicas.values() if replica.ready]
        listed = {*list(fleet.versions)[-_LISTED_VERSIONS:], fleet.wanted, fleet.live}
        return Fleet(
            id=fleet.id,
            controller_id=self._state.identity.id,
            name=fleet.name,
            kind=fleet.kind,
            status=fleet.status,
            reason=fleet.reason,
            log_tail=self._log_tail(fleet),
            registered=fleet.registered,
            ready=fleet.ready,
            removing=bool(fleet.removing),
            version=fleet.wanted,
            live_version=fleet.live,
            active_versions=tuple(sorted({replica.version for replica in ready})),
            versions=tuple(_version_view(version) for version in fleet.versions.values() if version.number in listed),
            endpoint=self._endpoint(fleet, fleet.governing, fleet.port),
            preview_endpoint=self._preview_endpoint(fleet),
            replicas=tuple(map(replica_view, sorted(fleet.replicas.values(), key=lambda each: not each.phase.active))),
            past_replicas=tuple(map(replica_view, fleet.past)),
            ready_replicas=len(ready),
            staged_replicas=sum(not replica.exposed for replica in ready) if fleet.kind == "service" else 0,
            target=fleet.target,
            min_replicas=wanted.section.min_replicas,
            max_replicas=wanted.section.max_replicas,
            can_autoscale=can_autoscale(wanted.spec),
            policy=_policy(wanted.spec),
            requested_resources=" or ".join(
                dict.fromkeys(describe_resources(r, r.use_spot) for r in wanted.spec.resources)
            ),
            text=_shown(wanted).text,
            packages=self._resolutions.packages(wanted.resolution),
            warnings=(*wanted.warnings, *_setup_warnings(fleet)),
            queued_jobs=pool.waiting if pool else 0,
            running_jobs=pool.running if pool else 0,
            owner=fleet.owner,
            one_off_job=fleet.one_off_job,
            created_at=fleet.created_at,
            ready_at=fleet.ready_at,
            expires_at=fleet.expires_at,
            revision=fleet.revision,
        )

    def version(self, version: entities.Version) -> VersionDetail:
        spec, packages = _shown(version), self._resolutions.packages(version.resolution)
        reading = spec.model_dump(mode="json", exclude={"text"})
        return VersionDetail(**dict(_version_view(version)), text=spec.text, spec=reading, packages=packages)

    def job(self, job: JobRecord) -> Job:
        """Return the job without its result, which `answers.py` adds."""
        last = job.history[-1] if job.history else None
        settled = job.status.ended and (last is not None or job.cached_from is not None)
        reason, position, revision, running = job.reason, None, self._state.feed.first, 0
        usage, waiting_jobs, waiting_reason = job.usage, 0, None
        if isinstance(job, entities.Job):
            revision = job.revision
            children = list(job.dependents.values()) if job.batch and job.dependents else []
            running = sum(
                len(job.batch.items_in(child))
                for child in children
                if job.batch and child.attempt and not child.is_held
            )
            usage = combined((usage, *(child.usage for child in children)))
            waiter = job if job.queued else next((each for each in children if not running and each.queued), None)
            if waiter is not None:
                position = self._dispatcher.position(waiter)
                reason = " ".join(filter(None, (reason, self._dispatcher.explain(waiter))))
            elif job.is_held:
                reason = reason or f"It waits on worker {job.allocations[0].replica.id}, behind other short jobs."
            elif job.status is JobStatus.PENDING:
                reason = reason or "Its items are being read."
            if job.batch and not job.status.ended:
                waiting_jobs = self._queues.pool(self._state.fleets[job.pool_id]).backlogs[job.id].waiting
                waiting_reason = self._why_items_wait(job, children) if waiting_jobs else None
        batch = job.batch
        return Job(
            id=job.id,
            controller_id=self._state.identity.id,
            name=job.name,
            kind=job.kind,
            workload=job.workload,
            status=job.status,
            reason=reason,
            queue_position=position,
            pool=job.pool,
            pool_id=job.pool_id,
            priority=job.priority,
            resources=job.resources,
            warnings=job.warnings,
            exit_code=last.exit_code if last and settled else None,
            signal=last.signal if last and settled else None,
            timed_out=job.timed_out,
            encoded=job.encoded and job.result is not None and settled,
            outputs=f"job://{job.id}" if job.outputs and settled else None,
            cached_from=job.cached_from,
            replica_id=last.nodes[0].replica_id if last else None,
            attempts=len(job.history),
            history=tuple(
                Attempt(
                    number=number,
                    replica_ids=tuple(node.replica_id for node in attempt.nodes),
                    started_at=attempt.started_at,
                    ended_at=attempt.ended_at,
                    exit_code=attempt.exit_code,
                    reason=attempt.reason,
                )
                for number, attempt in enumerate(job.history, 1)
            ),
            usage=usage,
            batch=batch
            and BatchProgress(
                total=batch.total,
                succeeded=batch.succeeded + batch.resumed + batch.cached,
                failed=batch.failed,
                running=running,
                resumed=batch.resumed,
                cached=batch.cached,
                uses_cache=job.cache_key is not None,
                first_failed_jobs=batch.first_failed_jobs,
                chunk_size=batch.chunk_size,
                waiting_jobs=waiting_jobs,
                waiting_reason=waiting_reason,
            ),
            parent_id=job.parent_id,
            chunk=job.chunk,
            part=job.part,
            owner=job.owner,
            work=job.work,
            epoch=job.epoch,
            submitted_at=job.submitted_at,
            started_at=job.started_at,
            ended_at=job.ended_at,
            revision=revision,
        )

    def _why_items_wait(self, batch: entities.Job, children: list[entities.Job]) -> str | None:
        if waiter := next((child for child in children if child.queued), None):
            return self._dispatcher.explain(waiter)
        most = batch.definition.batch.max_concurrency if batch.definition.batch else None
        if most and len(children) >= most:
            return f"The batch runs at most {most} at once (its max_concurrency)."
        return "Its next jobs wait on workers, behind others." if any(each.is_held for each in children) else None

    def _preview_endpoint(self, fleet: entities.Fleet) -> str | None:
        if not fleet.wanted_version.previewed:
            return None
        # An outdated balancer serves both ports with the live version's certificate.
        outdated = fleet.link is not None and fleet.link.outdated
        return self._endpoint(fleet, fleet.governing if outdated else fleet.wanted_version, fleet.preview_port)

    def _endpoint(self, fleet: entities.Fleet, version: entities.Version, port: int | None) -> str | None:
        service = version.spec.service
        if port is None or service is None:
            return None
        return f"{'https' if service.tls else 'http'}://{fleet.endpoint_host or self._endpoint_host}:{port}"

    def _log_tail(self, fleet: entities.Fleet) -> str:
        """Return the end of the log that best shows why the fleet is not ready."""
        wanted = fleet.wanted_version
        if fleet.failed or wanted.failures:
            return wanted.log_tail
        replica = None if fleet.ready else next((each for each in fleet.active_replicas() if not each.ready), None)
        return self._logs.tail(replica_log(fleet.id, replica.id)) if replica else ""


def _shown(version: entities.Version) -> Spec:
    """Return the version's spec without its secrets."""
    return version.spec if version.sealed is None else Spec.model_validate_json(version.body)


def _version_view(version: entities.Version) -> Version:
    return Version(
        number=version.number,
        status=version.status,
        reason=version.reason,
        log_tail=version.log_tail,
        mode=version.mode,
        gated=version.awaits_promotion,
        min_replicas=version.section.min_replicas,
        max_replicas=version.section.max_replicas,
        bad_requirements=version.status is VersionStatus.FAILED and version.job_status is JobStatus.FAILED_PRECHECKS,
        owner=version.owner,
        created_at=version.created_at,
    )


def _setup_warnings(fleet: entities.Fleet) -> list[str]:
    """Return the distinct warnings of the replicas that have run the setup of the fleet's wanted version."""
    current = (each for each in fleet.replicas.values() if each.template == fleet.wanted_version.template)
    return list(dict.fromkeys(warning for each in current if each.reported for warning in each.reported.warnings))


def replica_view(replica: entities.Replica) -> Replica:
    port = replica.granted_port or replica.port
    return Replica(
        id=replica.id,
        name=replica.name,
        status=replica.status,
        reason=replica.reason,
        version=replica.version,
        gone=replica.gone,
        backend=replica.backend,
        infra=replica.infra,
        resources=replica.resources,
        spot=replica.spot,
        used_by=tuple(each.job.id for each in replica.allocations.values() if not each.attempt.held),
        load=replica.load,
        warnings=replica.reported.warnings if replica.reported else (),
        pid=replica.handle.get("pid"),
        address=f"{replica.address}:{port}" if port else None,
        created_at=replica.created_at,
        ready_at=replica.ready_at,
        ready_log_size=replica.ready_log_size,
        ended_at=replica.ended_at,
    )


def _policy(spec: Spec) -> str:
    """Describe in a few words how the fleet is sized."""
    section = spec.service or spec.pool
    assert section is not None
    low, high, service = section.min_replicas, section.max_replicas, spec.service
    words = f"fixed at {low}" if low == high else f"{low} to {high}"
    if service is None:
        return words if low == high else f"{words}, by the queue"
    parts = [words]
    if isinstance(rate := service.target_qps_per_replica, dict):
        parts.append("by requests a second for each accelerator")
    elif rate:
        parts.append(f"{rate:g} requests a second each")
    if service.target_concurrency_per_replica:
        parts.append(f"{service.target_concurrency_per_replica:g} requests at once each")
    if service.num_overprovision:
        parts.append(f"{service.num_overprovision} spare")
    return ", ".join([*parts, service.load_balancing_policy])
