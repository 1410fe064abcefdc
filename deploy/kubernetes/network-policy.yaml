# Replicas take traffic only from balancers, so no one gets around a service's token.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: only-from-the-controller
  namespace: warmfleet-replicas
spec:
  podSelector:
    matchExpressions:
      - {key: warmfleet/controller, operator: Exists}
  policyTypes: [Ingress]
  ingress:
    - from:
        # A service from before `balancer_replicas` was set has its balancer in the controller's pod.
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: warmfleet
          podSelector:
            matchLabels:
              app.kubernetes.io/name: warmfleet
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: warmfleet-replicas
          podSelector:
            matchExpressions:
              - {key: warmfleet/balancer-controller, operator: Exists}
---
# The ranks of a job with num_nodes must reach each other. A pool opts in with this label in resources.labels.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: among-peers
  namespace: warmfleet-replicas
spec:
  podSelector:
    matchLabels:
      warmfleet/peers: "true"
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels:
              warmfleet/peers: "true"
