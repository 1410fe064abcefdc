"""Specs: SkyPilot's task YAML, read into validated, frozen models."""
