"""The format of a recorded public surface, and the rule that says whether a later surface is compatible with it.

A surface maps a subject to its items, and is stored as one line for each subject: `subject: item, item`.

A subject that ends in `()` lists arguments as Python writes them: `name` is required, `name=default` is optional, and
those before `*` can be given by position. The items of any other subject are a plain set.
"""

from itertools import takewhile
from pathlib import Path

SURFACES = Path(__file__).parent / "surfaces"


def write(path, surface):
    # An item may not hold the separator, which the default of an argument otherwise could.
    assert not [item for items in surface.values() for item in items if ", " in item]
    path.write_text("".join(f"{subject}: {', '.join(items)}".rstrip() + "\n" for subject, items in surface.items()))


def read(path):
    lines = (f"{line} ".partition(": ") for line in path.read_text().splitlines())
    return {subject: items.strip().split(", ") if items else [] for subject, _, items in lines}


def argument(name, default):
    """Return the item for an optional argument."""
    return f"{name}={default!r}".replace(", ", ",")


def breaks(recorded, current):
    """Return a sentence for each change that could break a program written against `recorded`."""
    found = []
    for subject, old in recorded.items():
        if subject not in current:
            found.append(f"{subject} is gone")
        elif subject.endswith("()"):
            found += [f"{subject}: {problem}" for problem in _argument_breaks(old, current[subject])]
        else:
            found += [f"{subject}: {item} is gone" for item in old if item not in current[subject]]
    return found


def _argument_breaks(old, new):
    old_defaults, new_defaults = _defaults(old), _defaults(new)
    for name, default in old_defaults.items():
        if name not in new_defaults:
            yield f"{name} is gone"
        elif default and new_defaults[name] != default:
            yield f"the default of {name} was {default} and is {new_defaults[name] or 'gone'}"
    for name, default in new_defaults.items():
        if not (default or name in old_defaults or name.startswith("*")):
            yield f"{name} is new and required"
    old_order, new_order = _positional(old), _positional(new)
    if new_order[: len(old_order)] != old_order:
        yield f"the positional arguments were {old_order} and are {new_order}"


def _defaults(items):
    return {name: default for name, _, default in (item.partition("=") for item in items if item != "*")}


def _positional(items):
    return [item.partition("=")[0] for item in takewhile(lambda item: not item.startswith("*"), items)]
