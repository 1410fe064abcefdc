"""Python environments that are built from `requirements`, and the cache in which they outlive the worker."""
