"""Reads `requirements`: a list of packages, or the path of a file. Nothing here looks at the file system."""

import re

from packaging.requirements import InvalidRequirement, Requirement
from pydantic import BaseModel

from warmfleet.model.spec import Requirements
from warmfleet.spec.sections.sources import read_local_path
from warmfleet.spec.yaml.fields import Field

_WANTED = "a list of packages, or the path of a requirements.txt, pyproject.toml or uv.lock"
_FILE = re.compile(r".*(/.*|\.(txt|in|pip|toml|lock))")
_URL = re.compile(r"[a-z][a-z0-9+]*://")
_FOLDER = re.compile(r"([\w.\[\], -]+@ ?)?([./~]|file:)")
_ARCHIVE = re.compile(r"(\S+ @ )?\S+\.(whl|tar\.gz|zip)(\[[^]]*\])?(\s*;.*)?")
_SOURCE_OPTION = re.compile(
    r"(-i|-f|--index-url|--extra-index-url|--find-links|--trusted-host|--no-binary|--only-binary)[= ]\s*\S+"
    r"|--no-index|--pre|--prefer-binary|--require-hashes"
)


def read_requirements(field: Field) -> BaseModel | None:
    if isinstance(field.value, BaseModel):  # from a loaded spec
        return field.value
    if not isinstance(field.value, list):
        text = field.text(_WANTED).strip()
        if not _FILE.fullmatch(text):
            field.refuse(f"must be {_WANTED}. For one package, write a list of one, as in [pandas].")
        return read_local_path(field, _WANTED)
    lines = []
    for item in field.items():
        for line in logical_lines(item.text("a package, such as pandas>=2")):
            if problem := problem_with(line):
                item.refuse(problem)
            lines.append(line)
    return Requirements(lines=in_order(lines)) if lines else None


def logical_lines(text: str) -> list[str]:
    """Return the lines of a `requirements.txt`, with continued lines joined, and without comments and blank lines."""
    uncommented = re.sub(r"(^|[ \t])#.*", "", text, flags=re.MULTILINE)
    return [" ".join(line.split()) for line in uncommented.replace("\\\n", " ").splitlines() if line.strip()]


def in_order(lines: list[str]) -> tuple[str, ...]:
    """Return the options as they were written and then the packages sorted, so that their order changes nothing."""
    options = [line for line in lines if line.startswith("-")]
    return (*dict.fromkeys(options), *sorted(set(lines) - set(options)))


def problem_with(line: str) -> str | None:
    """Return why a line of a `requirements.txt` cannot be used, if it cannot. The line itself may hold a password."""
    requirement = line.partition(" --hash")[0]
    if _SOURCE_OPTION.fullmatch(line) or _ARCHIVE.fullmatch(requirement):
        return None
    if line.startswith(("-e", "--editable")) or _FOLDER.match(line):
        return (
            "names a folder or an editable package, whose code may change, so it cannot be part of a cached "
            "environment. Install it in `setup`, as with `pip install -e .`."
        )
    if line.startswith(("-r", "--requirement", "-c", "--constraint")):
        return "names another file. Give the path of a file as `requirements`, in place of the list."
    if line.startswith("-"):
        return "is an option that `requirements` does not take. Remove it, or run pip with it in `setup`."
    if _URL.match(line):
        return None
    try:
        Requirement(re.sub(r"\$\{\w+\}", "0", requirement))
    except InvalidRequirement as error:
        return f"is not a requirement, such as pandas or pandas>=2.2: {str(error).splitlines()[0]}."
    return None
