"""The options of `@task.warmfleet`, listed so that a type checker can refuse a misspelt one."""

from collections.abc import Callable, Collection, Container, Mapping, MutableMapping, Sequence
from datetime import datetime, timedelta
from typing import Any, TypedDict

from airflow.sdk import DAG, Context, TaskGroup, XComArg

_Callbacks = Callable[[Context], None] | Collection[Callable[[Context], None]] | None


class OperatorOptions(TypedDict, total=False):
    """The arguments that Airflow gives every operator."""

    task_id: str
    task_display_name: str | None
    dag: DAG | None
    task_group: TaskGroup | None
    default_args: dict[str, Any] | None
    params: MutableMapping[str, Any] | None
    owner: str
    email: str | Sequence[str] | None
    email_on_retry: bool
    email_on_failure: bool
    retries: int | None
    retry_delay: timedelta | float
    retry_exponential_backoff: float
    max_retry_delay: timedelta | float | None
    retry_policy: Any
    start_date: datetime | None
    end_date: datetime | None
    depends_on_past: bool
    ignore_first_depends_on_past: bool
    wait_for_past_depends_before_skipping: bool
    wait_for_downstream: bool
    trigger_rule: str
    priority_weight: int
    weight_rule: Any
    queue: str
    pool: str | None
    pool_slots: int
    executor: str | None
    executor_config: dict[str, Any] | None
    max_active_tis_per_dag: int | None
    max_active_tis_per_dagrun: int | None
    sla: timedelta | None
    execution_timeout: timedelta | None
    on_execute_callback: _Callbacks
    on_failure_callback: _Callbacks
    on_success_callback: _Callbacks
    on_retry_callback: _Callbacks
    on_skipped_callback: _Callbacks
    pre_execute: Callable[[Context], None] | None
    post_execute: Callable[[Context, Any], None] | None
    run_as_user: str | None
    map_index_template: str | None
    render_template_as_native_obj: bool | None
    do_xcom_push: bool
    inlets: Any
    outlets: Any
    doc: str | None
    doc_md: str | None
    doc_json: str | None
    doc_yaml: str | None
    doc_rst: str | None
    logger_name: str | None
    allow_nested_operators: bool


class TaskOptions(OperatorOptions, total=False):
    """Those, and the arguments that Warmfleet adds. Where there is `str` or `XComArg`, a template may stand."""

    worker_pool: str | Mapping[str, Any] | XComArg | None
    warm: Mapping[str, Callable[[], Any]] | None
    load_timeout: float | timedelta | None
    connections: Collection[str | XComArg] | XComArg | None
    variables: Collection[str | XComArg] | XComArg | None
    envs: Mapping[str, Any] | XComArg | str | None
    secrets: Mapping[str, Any] | XComArg | str | None
    requirements: Any
    spec: Any
    spec_overrides: Mapping[str, Any] | XComArg | str | None
    job_resources: Mapping[str, Any] | XComArg | str | None
    priority: int | str | XComArg | None
    job_name: str | XComArg | None
    outputs_to: Any
    cache: bool | float | timedelta | None
    wait_for_completion: bool
    skip_on_exit_code: int | Container[int] | None
    conn_id: str | XComArg | None
    deferrable: bool | None
