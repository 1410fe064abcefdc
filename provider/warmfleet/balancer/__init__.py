"""The HTTP proxy in front of a service's replicas. Each service has a balancer process of its own."""
