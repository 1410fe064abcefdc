"""The SkyPilot backend, which runs replicas as clusters of a SkyPilot API server."""

from warmfleet.backends.skypilot.backend import SkyPilotBackend

__all__ = ["SkyPilotBackend"]
