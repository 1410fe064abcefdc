"""The edges that a block adds to a DAG, and the task references from which it learns where they belong."""
