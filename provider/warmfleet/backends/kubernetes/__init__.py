"""Replicas as pods."""

from warmfleet.backends.kubernetes.backend import KubernetesBackend

__all__ = ["KubernetesBackend"]
