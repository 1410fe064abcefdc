"""Removal of the fleets and jobs that ended DAG runs and tasks have left behind."""
