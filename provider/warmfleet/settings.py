"""Reads the controller's settings from `config.yaml` in the state folder. `WARMFLEET_<NAME>` overrides each."""

import difflib
import ipaddress
import json
import os
from collections.abc import Mapping
from typing import Annotated, Any, TypeVar, get_args

import yaml
from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, ValidationError

from warmfleet.home import Home
from warmfleet.model.base import Frozen
from warmfleet.model.errors import InvalidInputError
from warmfleet.model.spec import BackendName
from warmfleet.model.worker_time import Rate

AboveZero = Annotated[float, Field(gt=0)]
AtLeastOne = Annotated[int, Field(ge=1)]
Section = TypeVar("Section", bound=BaseModel)

_BACKEND_SECTIONS = ("local", "kubernetes", "skypilot")


def _split_list(value: object) -> object:
    """Split a list that is written as text, as in an environment variable, at commas and spaces."""
    return value.replace(",", " ").split() if isinstance(value, str) else value


def _networks(entries: tuple[str, ...]) -> tuple[str, ...]:
    """Return addresses and networks as networks. A mask that leaves bits of a host, as in 10.0.0.1/8, is refused."""
    return tuple(str(ipaddress.ip_network(entry)) for entry in entries)


class Settings(Frozen):
    """The controller's settings. The manual's reference describes each of them."""

    listen: Annotated[str, Field(pattern=r"^.+:\d{1,5}$")] | None = None
    advertise_url: Annotated[str, Field(pattern=r"^https?://")] | None = None
    database_url: str | None = Field(default=None, repr=False)
    default_backend: BackendName = "local"
    allowed_backends: Annotated[tuple[BackendName, ...], BeforeValidator(_split_list)] = get_args(BackendName)
    token: str | None = Field(default=None, repr=False)
    read_only_token: str | None = Field(default=None, repr=False)
    secret_key: str | None = Field(default=None, repr=False)
    tls_cert_file: str | None = None
    tls_key_file: str | None = None
    ca_file: str | None = None

    endpoint_listen_host: str = "127.0.0.1"
    endpoint_host: str | None = None
    endpoint_ports: Annotated[str, Field(pattern=r"^\d{1,5}-\d{1,5}$")] = "30001-31000"
    endpoint_trusted_proxies: Annotated[tuple[str, ...], BeforeValidator(_split_list), AfterValidator(_networks)] = ()
    hold_seconds: Annotated[float, Field(ge=0)] = 120
    hold_requests: Annotated[int, Field(ge=0)] = 1000

    max_fleets: AtLeastOne | None = None
    max_running_jobs: AtLeastOne | None = None
    max_launches: AtLeastOne | None = None
    max_queued_jobs: AtLeastOne = 1_000_000
    max_upload_mb: AboveZero = 10_240
    max_log_mb: AboveZero = 256
    retention_days: AboveZero = 30
    usage_retention_days: AboveZero = 90
    hourly_rates: dict[BackendName, Rate] = Field(default_factory=dict)

    max_recoveries: Annotated[int, Field(ge=0)] = 5
    retry_delay_seconds: AboveZero = 1
    stop_grace_seconds: Annotated[float, Field(ge=0)] = 10
    agent_poll_seconds: Annotated[float, Field(gt=0, le=60)] = 30
    agent_lost_seconds: AboveZero = 120
    provision_timeout_seconds: AboveZero = 3600
    default_idle_timeout_seconds: AboveZero = 30 * 60
    default_max_lifetime_seconds: AboveZero = 24 * 3600
    idle_exit_seconds: AboveZero = 600

    # Each backend validates its own section, with `section`.
    local: dict[str, Any] = Field(default_factory=dict)
    kubernetes: dict[str, Any] = Field(default_factory=dict)
    skypilot: dict[str, Any] = Field(default_factory=dict, repr=False)

    @classmethod
    def load(cls, home: Home, environ: Mapping[str, str] = os.environ) -> "Settings":
        """Read the file and the environment, or raise an `InvalidInputError` that names the wrong setting."""
        values = _read_config(home)
        for name in cls.model_fields.keys() - _BACKEND_SECTIONS:
            if text := environ.get(f"WARMFLEET_{name.upper()}"):
                values[name] = _section_value("WARMFLEET_HOURLY_RATES", text) if name == "hourly_rates" else text
        for section in _BACKEND_SECTIONS:
            prefix = f"WARMFLEET_{section.upper()}_"
            overrides = {
                name.removeprefix(prefix).lower(): _section_value(name, text)
                for name, text in environ.items()
                if name.startswith(prefix) and text
            }
            written = values.get(section) or {}
            values[section] = {**written, **overrides} if isinstance(written, dict) else written
        return _validate(cls, values, "")

    def section(self, name: BackendName, model: type[Section]) -> Section:
        """Validate the section of the backend `name` against that backend's own `model`."""
        return _validate(model, getattr(self, name), f"{name}.")


def _section_value(name: str, text: str) -> Any:
    """Return the value of a section's environment variable: a list or map if it starts like one, else text."""
    if not text.startswith(("[", "{")):
        return text
    try:
        return yaml.safe_load(text)
    except (yaml.YAMLError, ValueError):
        raise InvalidInputError(f"{name} starts like a list or map but is not one. Write it as JSON.") from None


def _read_config(home: Home) -> dict[str, Any]:
    try:
        data = home.config.read_bytes()
        values = yaml.safe_load(data.decode(json.detect_encoding(data)))
    except FileNotFoundError:
        return {}
    except OSError as error:
        raise InvalidInputError(f"Cannot read {home.config}: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        raise InvalidInputError(
            f"{home.config} is not valid {error.encoding.upper()} text. Save it as UTF-8."
        ) from None
    except (yaml.YAMLError, ValueError) as error:  # ValueError: a date that does not exist
        # The parser's own message quotes the line, which may hold a token.
        mark = getattr(error, "problem_mark", None)
        where = f", line {mark.line + 1}," if mark else ""
        raise InvalidInputError(f"{home.config}{where} is not valid YAML. Write lines of `name: value`.") from None
    if values is not None and not isinstance(values, dict):
        raise InvalidInputError(f"{home.config} must hold lines of `name: value`.")
    return values or {}


def _validate(model: type[Section], values: dict[str, Any], prefix: str) -> Section:
    """Build `model`, or raise an error that says where to correct the first wrong setting."""
    try:
        return model.model_validate(values)
    except ValidationError as error:
        problem = error.errors()[0]
    name = ".".join(str(part) for part in problem["loc"] if part != "[key]")
    cause = f"is wrong: {problem['msg']}"
    if problem["type"] == "extra_forbidden":
        known = list(model.model_fields)
        if problem["loc"][0] == "hourly_rates":
            known = [f"{name.rpartition('.')[0]}.{part}" for part in Rate.model_fields]
        cause = f"is unknown; the nearest is {prefix}{difflib.get_close_matches(name, known, n=1, cutoff=0)[0]}"
    elif problem["type"] == "model_type" and problem["loc"][0] == "hourly_rates":
        cause = "must be a map, such as {replica: 0.5}"
    variable = "WARMFLEET_" + f"{prefix}{problem['loc'][0]}".replace(".", "_").upper()
    raise InvalidInputError(f"The setting {prefix}{name} {cause}. Correct it in config.yaml or in {variable}.")
