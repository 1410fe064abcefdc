"""The base of the operators that take a spec."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from warmfleet.airflow.compat import AfterRenderingMixin, mask_secret, render_non_finite_numbers_as_text
from warmfleet.airflow.operators.base import WarmfleetOperator
from warmfleet.airflow.operators.spec_arguments import overrides_with
from warmfleet.airflow.xcoms.values import StoredValue
from warmfleet.model.spec import SpecKind
from warmfleet.spec import Spec, load_spec
from warmfleet.spec.redaction import passwords_in


class SpecOperator(AfterRenderingMixin, WarmfleetOperator):
    """The base of the operators that take a spec. It loads the spec and masks its secrets.

    :param spec: a path, tried first beside the DAG file; a dict; or a loaded spec. A file's content is not templated.
    :param envs: variables that add to or replace the spec's
    :param secrets: the same for its secrets, as in `{"TOKEN": "{{ conn.hub.password }}"}`. They are masked everywhere.
    :param spec_overrides: fields merged into the spec
    :param requirements: the Python packages to install: a list, or the path of a `requirements.txt`, `pyproject.toml`
        or `uv.lock`
    """

    # There is no `template_ext`: it would make Airflow load every value that ends in .yaml as a file.
    template_fields: Sequence[str] = (
        "spec",
        "envs",
        "secrets",
        "spec_overrides",
        "requirements",
        *WarmfleetOperator.template_fields,
    )
    template_fields_renderers = {"envs": "json", "spec_overrides": "json", "run": "bash"}  # noqa: RUF012

    def __init__(
        self,
        *,
        spec: Any = None,
        envs: Any = None,
        secrets: Any = None,
        spec_overrides: Any = None,
        requirements: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.spec = spec
        self.envs = envs
        self.secrets = secrets
        self.spec_overrides = spec_overrides
        self.requirements = requirements

    def after_rendering(self) -> None:
        """Mask the secrets, before Airflow stores the rendered fields."""
        render_non_finite_numbers_as_text()
        for source in ({"secrets": self.secrets}, self.spec, self.spec_overrides):
            _mask(source.get("secrets") if isinstance(source, Mapping) else getattr(source, "secrets", None))
        for password in passwords_in(str(self.requirements)):
            mask_secret(password)

    @property
    def dag_folder(self) -> Path | None:
        dag = self.get_dag()
        return Path(dag.fileloc).parent if dag and dag.fileloc else None

    @property
    def is_being_parsed(self) -> bool:
        """Whether the DAG file is making this operator. A mapped task makes its operator only when it runs."""
        dag = self.get_dag()
        return dag is None or dag.task_dict.get(self.task_id, self) is self

    def supplied_secrets(self) -> Any:
        """Return the secrets that add to or replace the spec's."""
        return self.secrets

    def load_spec(self, kind: SpecKind, **fields: Any) -> Spec:
        """Load the spec, with all overrides. Those `fields` that are not None win over `spec_overrides` too."""
        overrides = _plain(self.spec_overrides)
        spec = _plain({} if self.spec is None else self.spec)
        if overrides is None or isinstance(overrides, dict):
            overrides = overrides_with(overrides or {}, _plain({"requirements": self.requirements, **fields}))
        envs, secrets = _plain(self.envs), _plain(self.supplied_secrets())
        loaded = load_spec(spec, kind=kind, envs=envs, secrets=secrets, overrides=overrides, folder=self.dag_folder)
        for warning in loaded.warnings:
            self.log.warning("%s", warning)
        return loaded


def _mask(secrets: object) -> None:
    for value in secrets.values() if isinstance(secrets, Mapping) else ():
        if value is not None:
            mask_secret(str(value))


def _plain(value: Any) -> Any:
    """Return a copy in plain dicts and lists, since the output of a mapped task arrives as a lazy sequence."""
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, Sequence) and not isinstance(value, str | bytes | os.PathLike):
        return [_plain(item) for item in value]
    return str(value) if isinstance(value, StoredValue) else value
