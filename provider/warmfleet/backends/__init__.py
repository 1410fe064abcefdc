"""What makes replicas."""
