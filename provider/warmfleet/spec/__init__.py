"""Reads a spec, which is written in SkyPilot's task YAML, into validated, frozen models.

`load_spec` is the entry point. It has `yaml/` turn a file or a dict into a tree, merges the caller's overrides into
the tree, and has `sections/` turn the tree into the models of `warmfleet.model.spec`.
"""

from warmfleet.model.spec import Spec
from warmfleet.spec.loading import SpecInput, load_spec
from warmfleet.spec.summary import describe

__all__ = ["Spec", "SpecInput", "describe", "load_spec"]
