"""Read a `requirements.txt`, a `pyproject.toml` or a `uv.lock` into the spec, since workers cannot see the file."""

import re
import subprocess
import sys
from pathlib import Path
from typing import Any

from uv import find_uv_bin

from warmfleet.model.errors import SpecError
from warmfleet.model.limits import MIB
from warmfleet.model.spec import Requirements
from warmfleet.spec.sections.requirements import in_order, logical_lines, problem_with
from warmfleet.spec.yaml.files import read_text_file
from warmfleet.system.locked_packages import without_credentials

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_MAX_FILE_BYTES = 2 * MIB
_INCLUDE = re.compile(r"(-r|--requirement|-c|--constraint)[= ]?\s*(\S.*)")
_EXPORT = ("export", "--frozen", "--offline", "--no-default-groups", "--no-emit-workspace", "--color=never")


def read_requirements_file(path: Path) -> Requirements | None:
    """Return what the file asks for, or None if that is nothing."""
    if path.is_dir():
        raise SpecError(f"requirements: {path} is a folder. Name the requirements.txt, pyproject.toml or uv.lock.")
    if path.name == "uv.lock":
        return _read_uv_lock(path)
    if path.suffix == ".lock" and "[[package]]" in _read(path):
        raise SpecError(f"requirements: {path} is another tool's lock. Export it as a requirements.txt, and name that.")
    if path.suffix == ".toml":
        return _read_project(path)
    lines: list[str] = []
    constraints: list[str] = []
    _read_lines(path, lines, constraints, ())
    return Requirements(lines=in_order(lines), constraints=in_order(constraints)) if lines else None


def _read_lines(path: Path, lines: list[str], constraints: list[str], including: tuple[Path, ...]) -> None:
    """Add the file's lines to `lines`, with those of the files that it includes."""
    if path.resolve() in including:
        raise SpecError(f"requirements: {path} includes itself. Remove the -r or -c line that leads back to it.")
    for line in logical_lines(_read(path)):
        include = _INCLUDE.fullmatch(line)
        if include is None:
            lines.append(_checked(line, path))
            continue
        into = constraints if include[1] in ("-c", "--constraint") else lines
        if "://" in include[2]:
            into.append(f"-r {include[2]}")  # a worker fetches it
        else:
            _read_lines(path.parent / include[2], into, constraints, (*including, path.resolve()))


def _read_project(path: Path) -> Requirements | None:
    text = _read(path)
    document = _parse_toml(text, path)
    project = document.get("project")
    if not isinstance(project, dict) or "dependencies" in project.get("dynamic", ()):
        raise SpecError(
            f"requirements: {path} does not list `dependencies` under [project]. List them there, or export them "
            "as a requirements.txt and name that."
        )
    for name, sources in document.get("tool", {}).get("uv", {}).get("sources", {}).items():
        if any("path" in each or "workspace" in each for each in (sources if isinstance(sources, list) else [sources])):
            raise SpecError(
                f"requirements: {path} takes {name} from this machine's disk, which workers cannot see. "
                "Name the project's uv.lock instead, and install that package in `setup`."
            )
    return Requirements(project=text) if project.get("dependencies") else None


def _read_uv_lock(path: Path) -> Requirements | None:
    """Return the locked packages of the project, without its development groups and without the project itself."""
    project = path.with_name("pyproject.toml")
    if not project.exists():
        raise SpecError(f"requirements: {path} can be read only beside its pyproject.toml, which is missing.")
    command = [find_uv_bin(), *_EXPORT, "--project", str(path.parent)]
    exported = subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace", check=False)
    if exported.returncode:
        raise SpecError(f"requirements: uv cannot read {path}: {exported.stderr.removeprefix('error: ').strip()}")
    lines = [_checked(line, path) for line in logical_lines(exported.stdout)]
    return Requirements(lines=in_order(lines), project=_read(project), complete=True) if lines else None


def _checked(line: str, path: Path) -> str:
    if problem := problem_with(line):
        raise SpecError(f"requirements: in {path}, the line {without_credentials(line)[:200]!r} {problem}")
    return line


def _parse_toml(text: str, path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise SpecError(f"requirements: {path} is not valid TOML: {error}.") from None


def _read(path: Path) -> str:
    return read_text_file(path, f"requirements: {path}", _MAX_FILE_BYTES, "Check that it is the file that you meant.")
