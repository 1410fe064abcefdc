"""Reads numbers that have a unit or a notation of their own: times, CPUs, memory, disks and ports."""

import re
from collections.abc import Mapping

from warmfleet.model.limits import MAX_QUANTITY
from warmfleet.model.spec import Cpus, Memory
from warmfleet.spec.yaml.fields import NUMBER, Field

PortRanges = tuple[tuple[int, int], ...]

_QUANTITY = re.compile(rf"({NUMBER}) ?([A-Za-z]{{0,7}}) ?(\+?)")
_PORTS = re.compile(r"([0-9]{1,5})(?:\.0)?(?: ?- ?([0-9]{1,5}))?")
_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}
_CPUS = {"": 1, "m": 0.001}
# As in SkyPilot, GB and MB are binary units.
_GIB = {"": 1.0} | {
    prefix + suffix: 1024.0**power for power, prefix in enumerate("kmgtp", start=-2) for suffix in ("", "b", "i", "ib")
}


def _quantity(
    field: Field, units: Mapping[str, float], wanted: str, *, allow_zero: bool = False
) -> tuple[float, str, bool]:
    """Return the amount in the base unit, the unit that was written, and whether a `+` followed it."""
    found = _QUANTITY.fullmatch(field.text(wanted).strip())
    if found is None or (unit := found[2].lower()) not in units:
        field.expected(wanted)
    amount = float(found[1]) * units[unit]
    if amount > MAX_QUANTITY or (amount == 0 and not allow_zero):
        field.expected(f"{wanted} ({'' if allow_zero else 'above 0 and '}at most {MAX_QUANTITY:,})")
    return amount, unit, bool(found[3])


def read_seconds(field: Field, *, allow_zero: bool) -> float:
    wanted = "a number of seconds, or a time such as 90s, 30m, 2h or 1d"
    seconds, _, plus = _quantity(field, _SECONDS, wanted, allow_zero=allow_zero)
    if plus:
        field.expected(wanted)
    return seconds


def read_cpus(field: Field) -> Cpus:
    count, _, at_least = _quantity(field, _CPUS, "a number of CPUs such as 4, 0.5, 4+ or 500m")
    return Cpus(count=round(count, 9) or count, at_least=at_least)


def read_memory(field: Field) -> Memory:
    wanted = "an amount of memory such as 16 (GiB), 16+, 16GB, 512MB or 4x (per CPU)"
    gib, unit, at_least = _quantity(field, _GIB | {"x": 1}, wanted)
    return Memory(gib=gib, at_least=at_least, per_cpu=unit == "x")


def read_disk_size(field: Field) -> int | str:
    """Return a plain number of GiB as a number, and a size with a unit as it was written."""
    _, unit, plus = _quantity(field, _GIB, "a size such as 256 (GiB) or 1TB")
    return field.word() if unit or plus else field.integer(1, MAX_QUANTITY)


def read_ports(field: Field) -> PortRanges:
    """Return the ports as sorted ranges that neither overlap nor touch."""
    wanted = "a port from 1 to 65535, a range such as 8000-8010, or a list of them"
    ranges = set()
    for item in field.items():
        for part in item.text(wanted).split(","):
            found = _PORTS.fullmatch(part.strip())
            if found is None or not 1 <= int(found[1]) <= int(found[2] or found[1]) <= 65535:
                item.expected(wanted)
            ranges.add((int(found[1]), int(found[2] or found[1])))
    joined: list[tuple[int, int]] = []
    for first, last in sorted(ranges):
        if joined and first <= joined[-1][1] + 1:
            joined[-1] = (joined[-1][0], max(last, joined[-1][1]))
        else:
            joined.append((first, last))
    return tuple(joined)
