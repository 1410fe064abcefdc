"""The one process that owns all state."""
