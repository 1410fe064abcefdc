"""Services and pools: their versions, their replicas, and the loop that closes the gap between them."""
