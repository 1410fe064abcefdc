"""The `resources` section, written out into one `Resources` for each alternative."""

import difflib
import re
from dataclasses import dataclass
from typing import Any

from pydantic import JsonValue

from warmfleet.spec.fields import Field, Reader
from warmfleet.spec.limits import MAX_ALTERNATIVES, MAX_CHARACTERS, MAX_VALUES, TOO_LARGE
from warmfleet.spec.models import Accelerator, Infra, JobRecovery, Resources
from warmfleet.spec.quantities import read_cpus, read_disk_size, read_memory, read_ports

_ACCELERATOR_NAME = re.compile(r"(?![0-9.]+([GMT]B)?\+?$)[A-Za-z0-9][A-Za-z0-9_.+/-]{0,99}")
_PLACE = ("cloud", "region", "zone")
_TOO_MANY = f"gives more than {MAX_ALTERNATIVES} alternatives. List fewer."


@dataclass(frozen=True)
class Choice:
    """One entry of `any_of` or `ordered` laid over the outer fields, or the outer fields alone."""

    field: Field
    fields: dict[str, Field]
    values: dict[str, Any]


@dataclass(frozen=True)
class ResourceSection:
    alternatives: tuple[Resources, ...] = (Resources(),)
    ordered: bool = False
    priority: int = 0
    job_recovery: JobRecovery = JobRecovery()  # noqa: RUF009 (it is frozen)
    choices: tuple[Choice, ...] = ()
    ordered_field: Field | None = None

    def given(self, key: str) -> list[Field]:
        return [choice.fields[key] for choice in self.choices if key in choice.fields]


def read_resources(field: Field) -> ResourceSection:
    fields = field.section({*_READERS, "any_of", "ordered"}, _REFUSED)
    any_of, ordered = fields.pop("any_of", None), fields.pop("ordered", None)
    if any_of and ordered:
        ordered.refuse("cannot stand beside `any_of`. Keep one of the two lists.")
    outer = _read_choice(field, fields)
    listed = any_of or ordered
    entries = _entries(listed) if listed else []
    if len(entries) * len(outer.values.get("labels", ())) > MAX_VALUES:  # before each entry gets its own copy
        fields["labels"].refuse(TOO_LARGE)
    choices = [_laid_over(outer, entry) for entry in entries] or [outer]
    ranked = _write_out(choices, listed or field)
    if not ordered:
        ranked.sort(key=lambda pair: pair[0])
    return ResourceSection(
        alternatives=tuple(alternative for _, alternative in ranked),
        ordered=bool(ordered) or any(rank for rank, _ in ranked),
        priority=_shared(choices, "priority", 0),
        job_recovery=_shared(choices, "job_recovery", ResourceSection.job_recovery),
        choices=tuple(choices),
        ordered_field=ordered,
    )


def _entries(listed: Field) -> list[Field]:
    if not isinstance(listed.value, list):
        listed.expected("a list of resources, each starting with `- `")
    if not listed.value:
        listed.refuse("is an empty list. Add an alternative, or remove the field.")
    if len(listed.value) > MAX_ALTERNATIVES:
        listed.refuse(_TOO_MANY)
    return listed.items()


def _read_choice(field: Field, fields: dict[str, Field]) -> Choice:
    if "gpus" in fields:
        if "accelerators" in fields:
            fields["gpus"].refuse("is another name for `accelerators`, which is given too. Keep one of the two.")
        fields["accelerators"] = fields.pop("gpus")
    values = {key: _READERS[key](entry) for key, entry in fields.items()}
    if "infra" in values:
        for key in _PLACE:
            if key in fields:
                fields[key].refuse("cannot stand beside `infra`. Write it there, as cloud/region/zone.")
        values.update(zip(_PLACE, values.pop("infra"), strict=True))
    return Choice(field, fields, values)


def _laid_over(outer: Choice, entry: Field) -> Choice:
    nested = dict.fromkeys(("any_of", "ordered"), "cannot stand inside another list. Write one flat list.")
    inner = _read_choice(entry, entry.section(_READERS, _REFUSED | nested))
    # An explicit null takes the outer value away.
    cleared = {"accelerators" if key == "gpus" else key for key, value in (entry.value or {}).items() if value is None}
    cleared.update(_PLACE if "infra" in cleared else ())
    values = {key: value for key, value in outer.values.items() if key not in cleared} | inner.values
    if "labels" in outer.values and "labels" in inner.values:
        values["labels"] = outer.values["labels"] | inner.values["labels"]
    fields = {key: value for key, value in outer.fields.items() if key not in cleared} | inner.fields
    return Choice(entry, fields, values)


def _write_out(choices: list[Choice], field: Field) -> list[tuple[int, Resources]]:
    """Each alternative, with the rank of its accelerator in an ordered list of them."""
    ranked: list[tuple[int, Resources]] = []
    characters = 0
    for choice in choices:
        values = choice.values
        base = Resources(
            infra=_infra(choice),
            hardware={key: value for key, value in values.items() if key in _HARDWARE},
            **{key: values[key] for key in ("cpus", "memory", "use_spot", "image_id", "ports") if key in values},
        )
        accelerators = values.get("accelerators") or [(0, None)]
        if len(ranked) + len(accelerators) > MAX_ALTERNATIVES:
            field.refuse(_TOO_MANY)
        characters += len(base.model_dump_json()) * len(accelerators)
        if characters > MAX_CHARACTERS:
            field.refuse(TOO_LARGE)
        ranked += [(rank, base.model_copy(update={"accelerator": accelerator})) for rank, accelerator in accelerators]
    return ranked


def _shared(choices: list[Choice], key: str, default: Any) -> Any:
    first = choices[0].values.get(key, default)
    for choice in choices[1:]:
        if choice.values.get(key, default) != first:
            field = choice.fields.get(key) or choices[0].fields[key]
            field.refuse("differs among the alternatives. Give it once, directly under `resources`.")
    return first


def _infra(choice: Choice) -> Infra:
    infra = Infra(**{key: choice.values.get(key) for key in _PLACE})
    if infra.cloud == "local" and (infra.region or infra.zone):
        field = choice.fields.get("region") or choice.fields.get("zone") or choice.fields.get("infra") or choice.field
        field.refuse("`local` has no region or zone. Write `infra: local`.")
    if infra.cloud == "kubernetes" and infra.zone:
        choice.fields.get("zone", choice.field).refuse("Kubernetes has no zone. Write `infra: k8s/CONTEXT`.")
    return infra


def _any_as_none(part: str) -> str | None:
    return None if part.strip() in ("", "*") else part.strip()


def _cloud(field: Field, text: str) -> str | None:
    cloud = _any_as_none(text.lower())
    if cloud is None or cloud in ("local", "kubernetes"):
        return cloud
    if not re.fullmatch(r"[a-z][a-z0-9_-]{0,49}", cloud):
        field.expected("`local`, `k8s` or a cloud's name" + (", then /region/zone" if field.key == "infra" else ""))
    # Any other name goes to SkyPilot, where a slip in one of ours would fail with a puzzling message.
    if nearest := difflib.get_close_matches(cloud, ("local", "kubernetes"), n=1, cutoff=0.8):
        field.refuse(f"names no known cloud. Did you mean `{nearest[0]}`?")
    return "kubernetes" if cloud == "k8s" else cloud


def _read_infra(field: Field) -> tuple[str | None, str | None, str | None]:
    wanted = "cloud, cloud/region or cloud/region/zone"
    first, _, rest = field.word(wanted).partition("/")
    cloud = _cloud(field, first)
    if cloud == "kubernetes":  # a context's name may hold slashes
        return cloud, _any_as_none(rest.removesuffix("/*")), None
    region, _, zone = rest.rstrip("/").partition("/")
    if "/" in zone:
        field.expected(wanted)
    return cloud, _any_as_none(region), _any_as_none(zone)


def _read_accelerators(field: Field) -> list[tuple[int, Accelerator]]:
    ranks: dict[Accelerator, int] = {}
    for rank, item in enumerate(field.items()):
        if isinstance(item.value, dict):
            named = [(entry, entry.key, entry.value) for entry in item.entries()]
        else:
            named = [(item, item.word("an accelerator such as L4 or L4:2"), None)]
        for entry, text, count in named:
            ranks.setdefault(_accelerator(entry, text, count), rank)
            if len(ranks) > MAX_ALTERNATIVES:
                field.refuse(_TOO_MANY)
    return [(rank, accelerator) for accelerator, rank in ranks.items()]


def _accelerator(field: Field, text: str, count: Any) -> Accelerator:
    name, colon, written_count = text.partition(":")
    if not _ACCELERATOR_NAME.fullmatch(name.strip()) or (colon and count is not None) or "," in text:
        field.refuse("must name an accelerator as NAME or NAME:COUNT, such as L4:2. For several, write {L4:1, A100:1}.")
    count = written_count if colon else 1 if count is None else count
    return Accelerator(name=name.strip(), count=Field(count, field.origin, field.path, field.parent).positive(4096))


def _read_image(field: Field) -> str | dict[str, str]:
    if isinstance(field.value, dict):
        return {entry.key: entry.word() for entry in field.entries()}
    wanted = "docker:IMAGE, a cloud image, or a map from region to image"
    image = field.word(wanted)
    if image == "docker:" or " " in image:
        field.expected(wanted)
    return image


def _read_strategy(field: Field) -> str:
    return field.choice("eager_next_region", "failover", "none")


def _read_job_recovery(field: Field) -> JobRecovery:
    if not isinstance(field.value, dict):
        return JobRecovery.model_validate({"strategy": _read_strategy(field)})
    readers: dict[str, Reader] = {
        "strategy": _read_strategy,
        "max_restarts_on_errors": lambda entry: entry.integer(0, 1000),
        "recover_on_exit_codes": lambda entry: tuple(code.integer(1, 255) for code in entry.items()),
    }
    return JobRecovery(**field.read(readers))


def _read_autostop(field: Field) -> JsonValue:
    if isinstance(field.value, dict):
        readers: dict[str, Reader] = {
            "idle_minutes": lambda entry: entry.integer(-1, 10**9),
            "down": Field.boolean,
            "wait_for": Field.word,
            "hook": Field.text,
            "hook_timeout": lambda entry: entry.integer(1, 10**9),
        }
        return field.read(readers)
    text = field.word("true, false, a number of minutes, a time such as 2h, or a map")
    if text.lower() in ("true", "false", "yes", "no", "on", "off"):
        return field.boolean()
    return text if text[-1].isalpha() else field.integer(-1, 10**9)


_HARDWARE: dict[str, Reader] = {
    "instance_type": Field.word,
    "disk_size": read_disk_size,
    "disk_tier": lambda field: field.choice("low", "medium", "high", "ultra", "best", "none"),
    "network_tier": lambda field: field.choice("standard", "best"),
    "labels": lambda field: {entry.key: entry.text() for entry in field.entries()},
    "accelerator_args": Field.json_map,
    "autostop": _read_autostop,
    "local_disk": Field.word,
    "ephemeral_storage": read_disk_size,
    "max_hourly_cost": Field.positive,
    "priority_class": Field.word,
}
_READERS: dict[str, Reader] = {
    "infra": _read_infra,
    "cloud": lambda field: _cloud(field, field.word()),
    "region": lambda field: _any_as_none(field.word()),
    "zone": lambda field: _any_as_none(field.word()),
    "cpus": read_cpus,
    "memory": read_memory,
    "accelerators": _read_accelerators,
    "gpus": _read_accelerators,
    "ports": read_ports,
    "use_spot": Field.boolean,
    "image_id": _read_image,
    "priority": lambda field: field.integer(-1000, 1000),
    "job_recovery": _read_job_recovery,
    **_HARDWARE,
}
_REFUSED = {
    "spot_recovery": "is the former name of `job_recovery`. Rename it.",
    "volumes": "is not supported under `resources`. Use `volumes` at the top level.",
    "num_nodes": "belongs at the top level. Move it out of `resources`.",
}
RESOURCE_KEYS = frozenset({*_READERS, "any_of", "ordered"})
