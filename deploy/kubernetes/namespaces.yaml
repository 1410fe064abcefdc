apiVersion: v1
kind: Namespace
metadata:
  name: warmfleet
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
# Apart from the controller, because a spec's pod_config can mount any Secret of the namespace that it runs in.
apiVersion: v1
kind: Namespace
metadata:
  name: warmfleet-replicas
  labels:
    pod-security.kubernetes.io/enforce: baseline
