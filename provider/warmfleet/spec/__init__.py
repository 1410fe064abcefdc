"""Specs: SkyPilot's task YAML, read into validated, frozen models."""

from warmfleet.spec.loading import SpecInput, load_spec
from warmfleet.spec.models import Spec
from warmfleet.spec.summary import describe

__all__ = ["Spec", "SpecInput", "describe", "load_spec"]
