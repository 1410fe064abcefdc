"""Reads the top level of a spec, and checks the rules that span its sections."""

from collections.abc import Mapping
from typing import Any

from warmfleet.model.base import MAX_NAME_LENGTH, is_printable
from warmfleet.model.spec import Spec, SpecKind
from warmfleet.spec.sections.fleets import read_pool, read_service
from warmfleet.spec.sections.requirements import read_requirements
from warmfleet.spec.sections.resources import NO_RESOURCES, RESOURCE_KEYS, ResourceSection, read_resources
from warmfleet.spec.sections.schema import keys_of, readers_of
from warmfleet.spec.sections.sources import read_file_mounts, read_workdir
from warmfleet.spec.sections.variables import FILLED_SECTIONS, VariableFiller, read_variables
from warmfleet.spec.yaml.fields import Field
from warmfleet.spec.yaml.spaces import warn_in_script


def read_spec(root: Field, kind: SpecKind | None, supplied: Mapping[str, Field], *, require_secrets: bool) -> Spec:
    """Read a whole tree into a `Spec`. `supplied` holds the `envs` and `secrets` that the caller passed."""
    fields = root.section(_KEYS, _REFUSED)
    fleet = _fleet_section(root)
    check_kind(fleet or root, fleet.key if fleet else "job", kind)
    values: dict[str, Any] = {}
    if fleet:
        fields[fleet.key] = fleet
    if supplied or "envs" in fields or "secrets" in fields:
        values["envs"], values["secrets"] = read_variables(fields, supplied, require_secrets=require_secrets)
        root.origin.secrets += values["secrets"].values()
        variables = values["envs"] | values["secrets"]
        root.origin.empty_variables = {name for name, value in variables.items() if not value.strip()}
        filler = VariableFiller(variables)
        for key in FILLED_SECTIONS:
            if key in fields:
                fields[key].value = filler.fill(fields[key])
        values["filled_in"] = tuple(sorted(filler.used))
    for key, field in fields.items():
        if key in _READERS:
            values[key] = _READERS[key](field)

    resources = read_resources(fields["resources"]) if "resources" in fields else NO_RESOURCES
    if resources.entries:
        _check_spot(resources, is_service="service" in fields)
    if fleet:
        _check_no_job_fields(fleet.key, fields, resources)
        values[fleet.key] = read_service(fleet, resources) if fleet.key == "service" else read_pool(fleet, resources)
        if fleet.key == "pool" and values.pop("run", None):
            fields["run"].warn("is ignored in a pool, whose workers run `setup` and then the jobs that are submitted.")
    if resources.spec_values.get("enforce_memory") and not all(each.memory for each in resources.alternatives):
        next(iter(resources.given("enforce_memory"))).refuse(
            "needs a limit to enforce. Add `memory`, such as `memory: 4GB`."
        )
    return Spec(warnings=tuple(root.origin.warnings), **resources.spec_values, **values)


def check_kind(field: Field, actual: str, wanted: SpecKind | None) -> None:
    """Refuse a spec that is not of the `wanted` kind, if a kind is wanted."""
    if wanted is None or wanted == actual:
        return
    fixes = {
        "pool": "Add a `pool` section, such as `pool: {workers: 1}`",
        "service": "Add a `service` section, such as `service: {replicas: 1}`",
        "job": f"Remove the `{actual}` section",
    }
    fix = fixes[wanted] if "job" in (actual, wanted) else f"Replace the `{actual}` section with a `{wanted}` section"
    use = "submit it as a job" if actual == "job" else f"apply it as a {actual}"
    field.refuse(f"this is the spec of a {actual}, but a {wanted} is needed here. {fix}, or {use}.")


def _fleet_section(root: Field) -> Field | None:
    """Return the `service` or `pool` field, if any. The key alone counts: an empty `pool:` has the defaults."""
    found = [root.child(key, value) for key, value in root.value.items() if key in ("service", "pool")]
    if len(found) > 1:
        found[1].refuse("a spec cannot have both `service` and `pool`. Put each in a file of its own.")
    return found[0] if found else None


def _check_spot(resources: ResourceSection, *, is_service: bool) -> None:
    if len({alternative.use_spot for alternative in resources.alternatives}) > 1:
        fallback = "`base_ondemand_fallback_replicas` or `dynamic_ondemand_fallback` in `service.replica_policy`"
        fix = f"Use spot in all, and set {fallback}." if is_service else f"Use one; only a service has {fallback}."
        field = max(resources.given("use_spot"), key=lambda field: len(field.path))
        field.refuse(f"spot and on-demand cannot be mixed in one list of resources. {fix}")


def _check_no_job_fields(kind: str, fields: Mapping[str, Field], resources: ResourceSection) -> None:
    for field in resources.given("job_recovery"):
        field.refuse(f"is for jobs: a {kind} replaces lost replicas itself. Remove it.")
    if resources.spec_values.get("enforce_memory"):
        field = next(iter(resources.given("enforce_memory")))
        field.refuse(f"is for jobs, and a {kind} is not one. Set it in the resources of each job, beside its `memory`.")
    if "timeout" in fields:
        fields["timeout"].refuse(f"is a job's time limit. Set it on the job, or use `{kind}.max_lifetime`.")


def _read_name(field: Field) -> str:
    wanted = f"1 to {MAX_NAME_LENGTH} printable characters (no tab, line break, no-break space or invisible one)"
    name = field.text(wanted)
    if not 0 < len(name) <= MAX_NAME_LENGTH or not is_printable(name):
        field.expected(wanted)
    return name


def _read_script(field: Field) -> str:
    if isinstance(field.value, bool):  # what another YAML reader has made of `run: true`
        return str(field.value).lower()
    script = field.text("a script (for several lines, write `|` and indent them below it)")
    warn_in_script(field, script)
    return script


_KEYS = frozenset(keys_of(Spec))
_READERS = readers_of(
    Spec,
    without=("envs", "secrets", "resources", "service", "pool"),  # `read_spec` reads these, each with its context
    name=_read_name,
    requirements=read_requirements,
    setup=_read_script,
    run=_read_script,
    workdir=read_workdir,
    file_mounts=read_file_mounts,
)
_REFUSED = {
    **dict.fromkeys(RESOURCE_KEYS, "unknown field here. Move it under `resources`."),
    **dict.fromkeys(
        ("workers", "min_workers", "max_workers"), "unknown field here. Move it under `pool`, and indent it."
    ),
    **dict.fromkeys(
        ("replicas", "replica_policy", "readiness_probe"), "unknown field here. Move it under `service`, and indent it."
    ),
    **dict.fromkeys(
        ("execution", "primary_tasks", "termination_delay", "inputs", "outputs"),
        "belongs to SkyPilot's pipelines and job groups, which are not supported. Make each job a task in the DAG.",
    ),
    "event_callback": "is not supported. Use the task's Airflow callbacks.",
    "experimental": "is not supported. Move its `config_overrides` to `config`.",
    "api_server_access": "is not supported: a job gets no SkyPilot credentials. Pass what it needs in `secrets`.",
}
