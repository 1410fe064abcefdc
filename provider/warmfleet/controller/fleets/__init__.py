"""Services and pools: their versions, and the reconciler that moves their replicas towards the wanted one."""
