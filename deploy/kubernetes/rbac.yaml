apiVersion: v1
kind: ServiceAccount
metadata:
  name: warmfleet
  namespace: warmfleet
---
# Repeat the Role and its binding in any other namespace that specs may name.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: warmfleet
  namespace: warmfleet-replicas
rules:
  # With patch, the controller asks Karpenter not to evict busy workers. All else works without it.
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, get, list, watch, delete, patch]
  # The endpoint of a service whose balancers are pods. Its budget keeps a node's drain from evicting them all.
  - apiGroups: [""]
    resources: [services]
    verbs: [create, get, list, delete]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [create, delete]
  # Each holds the token of one agent or of one service's balancers, and goes with its pod or its Service.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
  # Only events tell why a volume does not mount, and that a node is being added for a pod.
  - apiGroups: [""]
    resources: [events]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: warmfleet
  namespace: warmfleet-replicas
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: warmfleet
subjects:
  - kind: ServiceAccount
    name: warmfleet
    namespace: warmfleet
