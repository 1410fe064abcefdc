"""When the versions that requirements were resolved to may be used again, and when they are resolved afresh."""

import json
import re

from warmfleet.model.records import ResolutionRecord
from warmfleet.model.spec import Spec

DEFAULT_MAX_AGE_SECONDS = 7 * 24 * 3600
# The variables that decide which packages are found. Those that hold only credentials are not among them.
_SOURCE_VARIABLE = re.compile(
    r"(PIP|UV)_((DEFAULT_|EXTRA_|NO_)?INDEX(_URL|_STRATEGY)?|FIND_LINKS|CONFIG_FILE|CONSTRAINT|OVERRIDE"
    r"|EXCLUDE_NEWER|PRERELEASE|RESOLUTION|TORCH_BACKEND)"
)
_CREDENTIALS = re.compile(r"(?<=://)[^/\s@]+@")
_FILES = re.compile(r"(?:-f|--find-links)[= ](.+)|([^\s@]+\.(?:whl|tar\.gz|zip))\b")


def question_of(spec: Spec, uploads: tuple[str, ...]) -> str:
    """Return all that a resolution of the spec's requirements depends on, apart from the worker and the day.

    No credential is part of it, so a new password resolves nothing. The spec's `uploads` are part of it only if the
    requirements name files in the workdir.
    """
    requirements = spec.read_requirements
    assert requirements is not None
    text = requirements.model_dump_json(exclude_defaults=True)
    variables = {name: value for name, value in spec.envs.items() if f"${{{name}}}" in text}
    variables |= {name: value for name, value in (spec.envs | spec.secrets).items() if _SOURCE_VARIABLE.fullmatch(name)}
    files = uploads if any(map(_names_workdir, requirements.lines)) else ()
    return _CREDENTIALS.sub("", json.dumps([text, variables, files], sort_keys=True))


def is_fresh(resolution: ResolutionRecord, spec: Spec, now: float) -> bool:
    """Whether a new version or job of this spec may use the resolution."""
    if resolution.withdrawn:
        return False
    max_age = DEFAULT_MAX_AGE_SECONDS if spec.requirements_max_age is None else spec.requirements_max_age
    return resolution.resolved_at is None or resolution.pinned or now - resolution.resolved_at < max_age


def pins_everything(spec: Spec, packages: tuple[str, ...]) -> bool:
    """Whether the requirements themselves name the version of each of these packages, so that age changes nothing."""
    requirements = spec.read_requirements
    assert requirements is not None
    written = {_normal(line) for line in (*requirements.lines, *requirements.constraints)}
    return requirements.complete or all("==" in package and _normal(package) in written for package in packages)


def _names_workdir(line: str) -> bool:
    """Whether the line names a package's file, or a folder of them, by a relative path."""
    found = _FILES.search(line)
    return found is not None and "://" not in line and not (found[1] or found[2]).startswith("/")


def _normal(line: str) -> str:
    """Return `name==version` in one spelling, without extras, markers and hashes."""
    name, _, version = re.sub(r"\[.*?\]|;.*|--hash.*|\s", "", line).partition("==")
    return f"{re.sub(r'[-_.]+', '-', name).lower()}=={version}"
