"""The operator that spreads many items over a pool from one task."""

import itertools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from datetime import timedelta
from typing import Any, NoReturn

from airflow.sdk import Context, XComArg

from warmfleet.airflow.batch_progress import BatchTrigger
from warmfleet.airflow.compat import ResolveMixin
from warmfleet.airflow.functions.context import EVERYDAY_NAMES, refuse_live_objects
from warmfleet.airflow.functions.items import prepare_items
from warmfleet.airflow.functions.remote_function import Loaders, RemoteFunction
from warmfleet.airflow.logs.batch_progress import summary_line
from warmfleet.airflow.logs.job_log import readable_tail
from warmfleet.airflow.operators.base import as_seconds
from warmfleet.airflow.operators.job_base import WorkerPoolOperator
from warmfleet.airflow.storage.results import results_path, write_results
from warmfleet.airflow.waits import JobWait
from warmfleet.airflow.xcoms.batch_results import batch_summary, failed_items_of
from warmfleet.client import Client
from warmfleet.client.http.wire import build
from warmfleet.client.item_text import item_reason, item_value
from warmfleet.model.errors import InvalidInputError, WarmfleetError
from warmfleet.model.limits import MAX_BATCH_ITEMS
from warmfleet.model.requests import Batch
from warmfleet.model.statuses import JobStatus
from warmfleet.model.views import Job

_LISTED_ITEMS = 1000
_FAILURE_LINES = 40
_FAILURE_CHARACTERS = 8000


class PoolBatchOperator(WorkerPoolOperator):
    """Run a command or a function once for each item of a list, on the workers of a pool.

    The task returns `{"succeeded": ..., "failed": ..., "results": ...}`, and pushes each of the three. A retry runs
    only the items that have not succeeded. The task also takes the arguments of `PoolJobOperator`, except
    `skip_on_exit_code`.

    :param worker_pool: a pool's name or handle, or the handle of a reserved worker; by default the pool of the
        enclosing `warm_pool` block
    :param items: a list, whose strings are not templated; a JSON Lines or Parquet file, as a path, a URL, an
        `ObjectStoragePath` or `job://ID/FILE`; a glob; a frame that a pool function has returned; or the `.results` or
        `.failed_items` of another batch
    :param results_to: a `.jsonl` or `.parquet` file, which gets each item with its index, status and result
    :param run: a command, which finds its item in `$WARMFLEET_ITEM`
    :param function: instead of `run`, a function that is called with the item
    :param warm: for each parameter named, the function that loads its value once in each resident process
    :param load_timeout: the limit for those loaders, which `item_timeout` does not cover; by default an hour
    :param op_kwargs: more arguments for `function`
    :param chunk_size: give each job a list of this many items
    :param split_failed_chunks: run each half of a failed chunk again, until only its bad items fail
    :param max_concurrency: the most jobs that may run at once
    :param item_retries: how often a failed job is started again
    :param item_timeout: the limit for each start of a job, in seconds or as a timedelta
    :param max_failures: how many items may fail for good before the batch stops and fails; None for any number
    :param resume_on_clear: run only the items that have not succeeded after a clear, as after a retry
    """

    template_fields: Sequence[str] = (
        *("items", "op_kwargs", "chunk_size", "max_concurrency", "item_retries", "item_timeout", "max_failures"),
        "results_to",
        *WorkerPoolOperator.template_fields,
    )
    job_trigger_class = BatchTrigger
    copies_log = False

    def __init__(
        self,
        *,
        items: Any,
        function: Callable[..., Any] | None = None,
        warm: Loaders | None = None,
        load_timeout: float | timedelta | None = None,
        op_kwargs: Any = None,
        chunk_size: Any = None,
        max_concurrency: Any = None,
        item_retries: Any = 0,
        item_timeout: float | timedelta | None = None,
        max_failures: Any = 0,
        resume_on_clear: bool = False,
        results_to: Any = None,
        split_failed_chunks: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if function is not None and self.run is not None:
            raise InvalidInputError("Give a batch either `run` or `function`, not both.")
        if function is None and (warm or op_kwargs):
            raise InvalidInputError("`warm` and `op_kwargs` need a `function`. Give a command its values in `envs`.")
        if function is None and self.run is None and self.spec is None and self.spec_overrides is None:
            raise InvalidInputError("The batch has nothing to run. Give it `run`, `function` or `spec`.")
        if self.skip_on_exit_code:
            raise InvalidInputError("A batch has no one exit code to skip on. See `max_failures`.")
        if isinstance(items, Iterator):
            raise InvalidInputError("`items` can be read only once, and Airflow copies its tasks. Wrap it in list().")
        if results_to is not None and not self.wait_for_completion:
            raise InvalidInputError("`results_to` needs a task that waits for its batch to end, and this one does not.")
        self.items = items
        self.results_to = results_to
        self.split_failed_chunks = split_failed_chunks
        self.function = function
        self.warm = warm
        self.load_timeout = load_timeout
        self.op_kwargs = op_kwargs
        self.chunk_size = chunk_size
        self.max_concurrency = max_concurrency
        self.item_retries = item_retries
        self.item_timeout = item_timeout
        self.max_failures = max_failures
        self.resume_on_clear = resume_on_clear
        seconds = None if load_timeout is None else as_seconds(load_timeout)
        self._remote = (
            None if function is None else RemoteFunction(function, warm, takes_item=True, load_timeout=seconds)
        )
        self._shown_warnings: tuple[str, ...] = ()
        if function is not None:
            refuse_live_objects(function, vars(self), 1, _names_in(op_kwargs or {}))

    @classmethod
    def partial(cls, **kwargs: Any) -> Any:
        if (function := kwargs.get("function")) is not None:
            RemoteFunction(function, kwargs.get("warm"), takes_item=True)
            refuse_live_objects(function, kwargs, 1, _names_in(kwargs.get("op_kwargs")))
        return super().partial(**kwargs)

    @property
    def results(self) -> XComArg:
        """The reference to the items' results, for `WarmfleetHook.results` or another batch's `items`."""
        return XComArg(self, key="results")

    @property
    def failed_items(self) -> XComArg:
        """The reference to the items that have not succeeded, for another batch's `items`. A failed task has it too."""
        return XComArg(self, key="failed_items")

    def prepare_template(self) -> None:
        """Check the code again. Airflow calls this once it has read the whole DAG file."""
        super().prepare_template()
        if self._remote is not None:
            self._remote.check()

    def render_template(self, content: Any, context: Context, *args: Any, **kwargs: Any) -> Any:
        """Render a field, but only resolve the XComArgs in a list of items.

        Items are data, so `{{` in an item is plain text. Compiling each as a template would also take longer than
        running it.
        """
        if content is self.items and isinstance(content, list | tuple):
            return _resolved(content, context)
        return super().render_template(content, context, *args, **kwargs)

    def job_arguments(self, context: Context, client: Client) -> dict[str, Any]:
        spec = self.load_spec("job", run=self.run, resources=self.job_resources)
        if self.results_to is not None:
            results_path(self.results_to)  # a mistake in it should show before the work is done
        items = prepare_items(
            self.items, client, for_function=self._remote is not None, folder=self.dag_folder, cached=bool(self.cache)
        )
        kwargs = self.op_kwargs or {}
        call = self._remote and self._remote.call((), kwargs, context, self.dag_folder, client, items.classes)
        batch = build(
            Batch,
            items=items.source,
            encoded=items.encoded,
            item_versions=items.versions,
            chunk_size=self.chunk_size,
            max_concurrency=self.max_concurrency,
            item_retries=self.item_retries,
            item_timeout=None if self.item_timeout is None else as_seconds(self.item_timeout),
            max_failures=MAX_BATCH_ITEMS if self.max_failures is None else self.max_failures,
            resume_on_clear=self.resume_on_clear,
            split_failed_chunks=self.split_failed_chunks,
        )
        return {"spec": spec, "function": call, "batch": batch}

    def job_submitted(self, context: Context, job: Job) -> None:
        super().job_submitted(context, job)
        self._submitted, self._shown_warnings = job, job.warnings
        context["ti"].xcom_push(key="failed_items", value=failed_items_of(job, self.hook.conn_id))
        if job.batch and not job.batch.total and not isinstance(self.items, Mapping):
            self.log.warning("%s", f"`items` is empty, so the batch has nothing to do: {self.items}")

    def start(self, context: Context) -> Any:
        value = super().start(context)
        return value if self.wait_for_completion else self.job_result(context, self._submitted)

    def job_reached(self, context: Context, job: Job) -> Any:
        self._report(job)
        # A cancelled batch may have been replaced by a later try, whose file must stand.
        if self.results_to is not None and job.status is not JobStatus.CANCELLED:
            target = results_path(self.results_to)
            write_results(self.hook.client.pinned(job.controller_id), job, target)
            self.write(f"Wrote the results to {target}.")
        return super().job_reached(context, job)

    def job_overdue(self, wait: JobWait, message: str) -> NoReturn:
        try:
            super().job_overdue(wait, message)
        finally:
            self._report(wait.job_id)

    def job_result(self, context: Context, job: Job) -> dict[str, Any]:
        summary = batch_summary(job, self.hook.conn_id, cache=bool(self.cache))
        for key, value in summary.items():
            context["ti"].xcom_push(key=key, value=value)
        return summary

    def log_tail(self, job_id: int) -> str:
        """Return nothing, since only the items of a batch have logs."""
        return ""

    def _report(self, batch: Job | int) -> None:
        """Log the first failed items, the warnings and the counts. An error here does not fail the task."""
        try:
            job = batch if isinstance(batch, Job) else self.hook.client.job(batch)
            for job_id in job.batch.first_failed_jobs if job.batch else ():
                self._show_failure(self.hook.client.job(job_id))
            if job.batch and job.batch.failed:
                self._list_failed_items(job)
            for warning in job.warnings:
                if warning not in self._shown_warnings:
                    self.log.warning("%s", warning)
            self.write(summary_line(job))
        except WarmfleetError as error:
            self.log.warning("Could not read the output of the failed items: %s", error)

    def _list_failed_items(self, batch: Job) -> None:
        failed = self.hook.client.results(batch.id, failed=True)
        lines = [
            f"  item {item.index} (job {item.job_id}): {item_value(item)}: {item_reason(item)}"
            for item in itertools.islice(failed, _LISTED_ITEMS)
        ]
        if next(failed, None):
            lines.append(f"For the rest, run: warmfleet jobs queue --batch {batch.id} --status FAILED --all")
        self.write("\n".join(["The failed items are:", *lines]))

    def _show_failure(self, job: Job) -> None:
        text = readable_tail(self.hook.client.log_page(job, tail=_FAILURE_LINES).text, _FAILURE_CHARACTERS)
        reason = (job.reason or job.status).partition("\n")[0]
        output = f"Its output ends with:\n{text}" if text else "It printed nothing."
        chunk = job.chunk or 0
        items = f"Item {chunk}" if self.chunk_size is None else f"The chunk from item {chunk * int(self.chunk_size)}"
        if job.part:
            items = f"Item {job.part[0]}" if len(range(*job.part)) == 1 else f"The chunk from item {job.part[0]}"
        self.write(f"{items} (job {job.id}) failed: {reason}\n{output}")


def _names_in(op_kwargs: object) -> Collection[str]:
    """Return the names in `op_kwargs`, or the names that it may have if a template or `expand` is yet to supply it."""
    return op_kwargs if isinstance(op_kwargs, Mapping) else EVERYDAY_NAMES


def _resolved(value: Any, context: Context) -> Any:
    """Return a copy of nested lists and dicts in which each XComArg is replaced by its value."""
    if isinstance(value, list | tuple):
        return [_resolved(each, context) for each in value]
    if isinstance(value, dict):
        return {key: _resolved(each, context) for key, each in value.items()}
    return value.resolve(context) if isinstance(value, ResolveMixin) else value
