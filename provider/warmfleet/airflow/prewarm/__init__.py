"""Waking shared pools ahead of the scheduled runs of the DAGs that ask for it."""
