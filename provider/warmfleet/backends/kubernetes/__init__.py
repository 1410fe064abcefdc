"""The Kubernetes backend, which runs replicas as pods."""

from warmfleet.backends.kubernetes.backend import KubernetesBackend

__all__ = ["KubernetesBackend"]
