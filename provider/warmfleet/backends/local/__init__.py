"""The local backend, which runs replicas as processes on the controller's own machine."""

from warmfleet.backends.local.backend import LocalBackend

__all__ = ["LocalBackend"]
