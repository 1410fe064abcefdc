"""Reads the `resources` section and expands it into one `Resources` for each alternative.

Alternatives come from the entries of `any_of` or `ordered`, and from a list of accelerators: two entries with three
accelerators each are six alternatives.
"""

import difflib
import re
from dataclasses import dataclass
from typing import Any

from pydantic import JsonValue

from warmfleet.model.limits import MAX_QUANTITY
from warmfleet.model.spec import Accelerator, Infra, InYaml, JobRecovery, Resources, Spec
from warmfleet.spec.limits import MAX_ALTERNATIVES, MAX_CHARACTERS, MAX_VALUES, TOO_LARGE
from warmfleet.spec.sections.quantities import read_cpus, read_disk_size, read_memory, read_ports
from warmfleet.spec.sections.schema import keys_of, model_reader, readers_of
from warmfleet.spec.yaml.fields import Field, Reader

_ACCELERATOR_NAME = re.compile(r"(?![0-9.]+([GMT]B)?\+?$)[A-Za-z0-9][A-Za-z0-9_.+/-]{0,99}")
_INFRA_PARTS = keys_of(Infra)
_MODEL_KEYS = keys_of(Resources)
_TOO_MANY = f"gives more than {MAX_ALTERNATIVES} alternatives. List fewer."


@dataclass(frozen=True)
class ResourceEntry:
    """One entry of `any_of` or `ordered` with the outer keys that it inherits, or else the outer keys alone."""

    field: Field
    fields: dict[str, Field]  # where each key was written, for errors
    values: dict[str, Any]  # what each key means


@dataclass(frozen=True)
class ResourceSection:
    """The `resources` section after reading, with the fields that a later check may have to point to."""

    alternatives: tuple[Resources, ...]
    spec_values: dict[str, Any]  # the fields of `Spec` that this section sets
    entries: tuple[ResourceEntry, ...] = ()
    ordered_field: Field | None = None  # the `ordered` list, if there is one

    def given(self, key: str) -> list[Field]:
        """Return the fields in which `key` was written, one for each entry that has the key."""
        return [entry.fields[key] for entry in self.entries if key in entry.fields]


NO_RESOURCES = ResourceSection(Spec.model_fields["resources"].get_default(call_default_factory=True), {})


def read_resources(field: Field) -> ResourceSection:
    fields = field.section(RESOURCE_KEYS, _REFUSED)
    any_of, ordered = fields.pop("any_of", None), fields.pop("ordered", None)
    if any_of and ordered:
        ordered.refuse("cannot stand beside `any_of`. Keep one of the two lists.")
    outer = _read_entry(field, fields)
    listed = any_of or ordered
    items = _list_items(listed) if listed else []
    if len(items) * len(outer.values.get("labels", ())) > MAX_VALUES:  # check before each entry copies them
        fields["labels"].refuse(TOO_LARGE)
    entries = [_inherit(outer, item) for item in items] or [outer]
    ranked = _expand(entries, listed or field)
    if not ordered:
        ranked.sort(key=lambda pair: pair[0])
    alternatives = tuple(alternative for _, alternative in ranked)
    spec_values = {
        "resources": alternatives,
        "resources_ordered": bool(ordered) or any(rank for rank, _ in ranked),
        **{key: _shared(entries, key) for key in _SHARED},
    }
    return ResourceSection(alternatives, spec_values, tuple(entries), ordered)


def _list_items(listed: Field) -> list[Field]:
    if not isinstance(listed.value, list):
        listed.expected("a list of resources, each starting with `- `")
    if not listed.value:
        listed.refuse("is an empty list. Add an alternative, or remove the field.")
    if len(listed.value) > MAX_ALTERNATIVES:
        listed.refuse(_TOO_MANY)
    return listed.items()


def _read_entry(field: Field, fields: dict[str, Field]) -> ResourceEntry:
    if "gpus" in fields:
        if "accelerators" in fields:
            fields["gpus"].refuse("is another name for `accelerators`, which is given too. Keep one of the two.")
        fields["accelerators"] = fields.pop("gpus")
    values = {key: _READERS[key](entry) for key, entry in fields.items()}
    if "infra" in values:
        for key in _INFRA_PARTS:
            if key in fields:
                fields[key].refuse("cannot stand beside `infra`. Write it there, as cloud/region/zone.")
        values.update(zip(_INFRA_PARTS, values.pop("infra"), strict=True))
    return ResourceEntry(field, fields, values)


def _inherit(outer: ResourceEntry, item: Field) -> ResourceEntry:
    """Read an item of `any_of` or `ordered`, and add the outer keys that it does not set itself."""
    nested = dict.fromkeys(("any_of", "ordered"), "cannot stand inside another list. Write one flat list.")
    inner = _read_entry(item, item.section(_READERS, _REFUSED | nested))
    # An explicit null takes the outer value away.
    cleared = {"accelerators" if key == "gpus" else key for key, value in (item.value or {}).items() if value is None}
    cleared.update(_INFRA_PARTS if "infra" in cleared else ())
    values = {key: value for key, value in outer.values.items() if key not in cleared} | inner.values
    if "labels" in outer.values and "labels" in inner.values:
        values["labels"] = outer.values["labels"] | inner.values["labels"]
    fields = {key: value for key, value in outer.fields.items() if key not in cleared} | inner.fields
    return ResourceEntry(item, fields, values)


def _expand(entries: list[ResourceEntry], field: Field) -> list[tuple[int, Resources]]:
    """Return each alternative, with the position of its accelerator in an ordered list of accelerators."""
    ranked: list[tuple[int, Resources]] = []
    characters = 0
    for entry in entries:
        values = entry.values
        base = Resources(
            infra=_infra(entry),
            hardware={key: value for key, value in values.items() if key in _HARDWARE},
            **{key: values[key] for key in _MODEL_KEYS if key in values},
        )
        accelerators = values.get("accelerators") or [(0, None)]
        if len(ranked) + len(accelerators) > MAX_ALTERNATIVES:
            field.refuse(_TOO_MANY)
        characters += len(base.model_dump_json()) * len(accelerators)
        if characters > MAX_CHARACTERS:
            field.refuse(TOO_LARGE)
        ranked += [(rank, base.model_copy(update={"accelerator": accelerator})) for rank, accelerator in accelerators]
    return ranked


def _shared(entries: list[ResourceEntry], key: str) -> Any:
    """Return the value of a key on which all entries must agree."""
    default = Spec.model_fields[key].get_default(call_default_factory=True)
    first = entries[0].values.get(key, default)
    for entry in entries[1:]:
        if entry.values.get(key, default) != first:
            field = entry.fields.get(key) or entries[0].fields[key]
            field.refuse("differs among the alternatives. Give it once, directly under `resources`.")
    return first


def _infra(entry: ResourceEntry) -> Infra:
    infra = Infra(**{key: entry.values.get(key) for key in _INFRA_PARTS})
    if infra.cloud == "local" and (infra.region or infra.zone):
        field = entry.fields.get("region") or entry.fields.get("zone") or entry.fields.get("infra") or entry.field
        field.refuse("`local` has no region or zone. Write `infra: local`.")
    if infra.cloud == "kubernetes" and infra.zone:
        entry.fields.get("zone", entry.field).refuse("Kubernetes has no zone. Write `infra: k8s/CONTEXT`.")
    return infra


def _any_as_none(part: str) -> str | None:
    return None if part.strip() in ("", "*") else part.strip()


def _cloud(field: Field, text: str) -> str | None:
    cloud = _any_as_none(text.lower())
    if cloud is None or cloud in ("local", "kubernetes"):
        return cloud
    if not re.fullmatch(r"[a-z][a-z0-9_-]{0,49}", cloud):
        field.expected("`local`, `k8s` or a cloud's name" + (", then /region/zone" if field.key == "infra" else ""))
    # Any other name goes to SkyPilot, where a misspelt `local` or `kubernetes` would fail with a puzzling message.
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
    """Return each accelerator once, with its rank. A list ranks them in order; a map ranks them all alike."""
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
    """Read `NAME` or `NAME:COUNT`. `count` is the value beside it if the text is the key of a map."""
    name, colon, written_count = text.partition(":")
    if not _ACCELERATOR_NAME.fullmatch(name.strip()) or (colon and count is not None) or "," in text:
        field.refuse("must name an accelerator as NAME or NAME:COUNT, such as L4:2. For several, write {L4:1, A100:1}.")
    count = written_count if colon else 1 if count is None else count
    return Accelerator(name=name.strip(), count=_read_count(Field(count, field.origin, field.path, field.parent)))


def _read_image(field: Field) -> str | dict[str, str]:
    if isinstance(field.value, dict):
        return {entry.key: entry.word() for entry in field.entries()}
    wanted = "docker:IMAGE, a cloud image, or a map from region to image"
    image = field.word(wanted)
    if image == "docker:" or " " in image:
        field.expected(wanted)
    return image


def _read_exit_codes(field: Field) -> tuple[int, ...]:
    return tuple(code.integer(1, 255) for code in field.items())


def _read_autostop(field: Field) -> JsonValue:
    if isinstance(field.value, dict):
        readers: dict[str, Reader] = {
            "idle_minutes": lambda entry: entry.integer(-1, MAX_QUANTITY),
            "down": Field.boolean,
            "wait_for": Field.word,
            "hook": Field.text,
            "hook_timeout": lambda entry: entry.integer(1, MAX_QUANTITY),
        }
        return field.read(readers)
    text = field.word("true, false, a number of minutes, a time such as 2h, or a map")
    if text.lower() in ("true", "false", "yes", "no", "on", "off"):
        return field.boolean()
    return text if text[-1].isalpha() else field.integer(-1, MAX_QUANTITY)


_read_count = readers_of(Accelerator)["count"]
# These keys have no field of their own: their values go into `Resources.hardware`.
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
_SHARED = readers_of(
    Spec, InYaml.UNDER_RESOURCES, job_recovery=model_reader(JobRecovery, recover_on_exit_codes=_read_exit_codes)
)
_READERS: dict[str, Reader] = {
    **readers_of(
        Resources, infra=_read_infra, cpus=read_cpus, memory=read_memory, ports=read_ports, image_id=_read_image
    ),
    "cloud": lambda field: _cloud(field, field.word()),
    **dict.fromkeys(("region", "zone"), lambda field: _any_as_none(field.word())),
    **dict.fromkeys(("accelerators", "gpus"), _read_accelerators),
    **_SHARED,
    **_HARDWARE,
}
_REFUSED = {
    "spot_recovery": "is the former name of `job_recovery`. Rename it.",
    "volumes": "is not supported under `resources`. Use `volumes` at the top level.",
    "num_nodes": "belongs at the top level. Move it out of `resources`.",
}
RESOURCE_KEYS = frozenset({*_READERS, "any_of", "ordered"})
