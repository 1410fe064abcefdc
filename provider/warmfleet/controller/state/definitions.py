"""What a job runs, held once however many jobs run it, and parsed only when one starts."""

import functools
import json
from typing import Any
from weakref import WeakValueDictionary

from warmfleet.model.base import Frozen, JobKind
from warmfleet.model.records import DefinitionRecord, JobRecord
from warmfleet.model.requests import Batch, FunctionCall, FunctionSource, Workload
from warmfleet.model.spec import JobRecovery, Spec, Upload
from warmfleet.model.values import argument_values
from warmfleet.policy.demand import Demand, demand_of, demand_of_workload
from warmfleet.policy.pace import Pace
from warmfleet.policy.retries import RetryRules
from warmfleet.spec.redaction import redacted, secret_values
from warmfleet.store.journal import Journal
from warmfleet.store.sealing import Sealer

_DEFAULT_LOAD_SECONDS = 3600
# Airflow owns the retries of its tasks.
_NO_RECOVERY = JobRecovery(strategy="none")


def uploads_of(spec: Spec) -> tuple[str, ...]:
    """Return the digests of the files that a spec's workdir and mounts refer to."""
    return tuple(source.digest for source in (spec.workdir, *spec.file_mounts.values()) if isinstance(source, Upload))


class Task(Frozen):
    """What a job runs, without what tells one job from another, such as its name or its owner."""

    spec: Spec = Spec()
    function: FunctionCall | None = None
    batch: Batch | None = None
    reserve: bool = False
    workload: bool = False  # the workload itself differs from job to job

    @property
    def kind(self) -> JobKind:
        # A client of release 0.1.0 could not read a list of jobs that had a new kind in it.
        if self.workload:
            return "function"
        return "reservation" if self.reserve else "batch" if self.batch else "function" if self.function else "command"

    @property
    def needs_current_agent(self) -> bool:
        """Whether it uses something that an outdated agent does not know, and would ignore in silence.

        Nothing that release 0.1.0 could submit may count here, so that its jobs still run on its agents.
        """
        conditions: list[object] = [
            self.spec.enforce_memory,
            self.spec.requirements,
            self.function and self.function.load_timeout,
            self.workload,
            self.function and any(each.code and not each.source for each in self.function.sources),
            self.function and self.function.encoded,
            self.batch and self.batch.encoded,
        ]
        return any(conditions)

    @property
    def is_secret(self) -> bool:
        """Whether it may hold a password: among its secrets, or among the constants that its function uses."""
        call = self.function
        return bool(secret_values(self.spec) or (call and (call.masked or any(each.code for each in call.sources))))


class Definition:
    """A task as JSON text, beside the few facts about it that scheduling needs."""

    __slots__ = (
        "__weakref__",
        "batch",
        "demand",
        "digest",
        "identity",
        "load_timeout",
        "pace",
        "rules",
        "text",
        "timeout",
        "uploads",
        "values",
        "warm_key",
    )

    def __init__(self, digest: str, text: str, task: Task, sealer: Sealer, max_recoveries: int) -> None:
        spec, batch = task.spec, task.batch
        self.digest = digest
        self.identity = _identity(task, sealer)
        self.text = text
        self.batch = batch
        self.pace = Pace()
        demand = demand_of_workload(spec) if task.workload else demand_of(spec)
        demand = demand._replace(needs_current_agent=task.needs_current_agent)
        self.demand = _shared(Demand() if task.reserve else demand)
        self.timeout = (batch and batch.item_timeout) or spec.timeout
        recovery = _NO_RECOVERY if task.workload else spec.job_recovery
        self.rules = _rules(recovery, max_recoveries, batch.item_retries if batch else None)
        self.uploads = uploads_of(spec)
        self.load_timeout: float | None = None
        if task.function is not None and task.function.warm:
            self.load_timeout = task.function.load_timeout or _DEFAULT_LOAD_SECONDS
        self.warm_key: str | None = None
        if task.function is not None:
            # A loader may read its environment, so that is part of what it has loaded.
            loaders = {name: (each.name, _what_it_says(each)) for name, each in task.function.warm.items()}
            inputs = json.dumps([loaders, spec.envs, spec.secrets, spec.setup, self.uploads], sort_keys=True)
            inputs += spec.requirements.model_dump_json() if spec.requirements else ""
            self.warm_key = sealer.digest("warm", inputs)
        elif task.workload:
            # Not the workdir: each workload reads its DAG afresh, so a new DAG file needs no new process.
            self.warm_key = sealer.digest("workload", spec.model_dump_json(include={"envs", "secrets", "file_mounts"}))
        # The archives that hold its stored arguments. They are no part of the warm key, since no loader reads them.
        self.values = tuple({each.digest: None for each in argument_values(task.function)}) if task.function else ()
        self.uploads += self.values + (batch.value_uploads if batch else ())
        if task.function and task.function.modules:  # the fingerprints stand for these in the warm key
            self.uploads += (task.function.modules.digest,)

    def task(self) -> Task:
        return Task.model_validate_json(self.text)


class Definitions:
    def __init__(self, journal: Journal, sealer: Sealer, max_recoveries: int) -> None:
        self._journal = journal
        self._sealer = sealer
        self._max_recoveries = max_recoveries
        self._in_use: WeakValueDictionary[str, Definition] = WeakValueDictionary()

    def define(self, task: Task) -> Definition:
        text = task.model_dump_json(exclude_defaults=True)
        return self._intern(self._sealer.digest("job", text), text, task)

    def is_same(self, job: JobRecord, definition: Definition) -> bool:
        """Tell whether a job runs this definition, or one whose code says the same on other lines."""
        if job.digest == definition.digest or definition.identity is None:
            return job.digest == definition.digest
        if job.identity is not None:
            return job.identity == definition.identity
        # Release 0.1.0 may have submitted the same function, without fingerprints.
        task = definition.task()
        return job.digest == self._sealer.digest("job", _dump_without(task, {"fingerprint"}, set()))

    def store(self, definition: Definition, task: Task) -> None:
        body, sealed = definition.text, None
        if task.is_secret:
            # A function's arguments may hold a secret too, so they are kept only in the sealed copy.
            body = Task(spec=redacted(task.spec)).model_dump_json(exclude_defaults=True)
            sealed = self._sealer.seal(definition.text)
        items = (task.batch.items.digest,) if task.batch and isinstance(task.batch.items, Upload) else ()
        self._journal.write(DefinitionRecord(definition.digest, body, sealed, definition.uploads + items))

    def restore(self, record: DefinitionRecord) -> Definition:
        text = record.body if record.sealed is None else self._sealer.unseal(record.sealed)
        return self._intern(record.digest, text, Task.model_validate_json(text))

    def seal_workload(self, workload: Workload) -> str:
        """Return the workload in the form that its job keeps it in. It is no part of the definition."""
        return self._sealer.seal(workload.model_dump_json())

    def unseal_workload(self, sealed: str) -> Workload:
        return Workload.model_validate_json(self._sealer.unseal(sealed))

    def _intern(self, digest: str, text: str, task: Task) -> Definition:
        definition = self._in_use.get(digest)
        if definition is None:
            definition = self._in_use[digest] = Definition(digest, text, task, self._sealer, self._max_recoveries)
        return definition


def _what_it_says(function: FunctionSource) -> str:
    return function.fingerprint or function.code or function.source


def _identity(task: Task, sealer: Sealer) -> str | None:
    """Return a digest of the task in which its code counts only by its fingerprints, if it has them."""
    if task.function is None or not all(each.fingerprint for each in task.function.sources):
        return None
    return sealer.digest("identity", _dump_without(task, {"source", "filename", "first_line", "code"}, {"modules"}))


def _dump_without(task: Task, of_sources: set[str], of_call: set[str]) -> str:
    call: dict[str, Any] = {"function": of_sources, "warm": {"__all__": of_sources}, **dict.fromkeys(of_call, True)}
    return task.model_dump_json(exclude_defaults=True, exclude={"function": call})


@functools.lru_cache(maxsize=1000)
def _shared(demand: Demand) -> Demand:
    """Return one object for equal demands, so that a deep queue does not hold a copy for each job."""
    return demand


@functools.lru_cache(maxsize=1000)
def _rules(recovery: JobRecovery, max_recoveries: int, item_retries: int | None) -> RetryRules:
    if item_retries is None:
        return RetryRules(recovery, max_recoveries)
    restarts = max(item_retries, recovery.max_restarts_on_errors)
    return RetryRules(recovery.model_copy(update={"max_restarts_on_errors": restarts}), max_recoveries, True)
