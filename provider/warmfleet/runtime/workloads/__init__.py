"""Runs Airflow's workloads on a worker: its tasks, callbacks and connection tests.

The worker needs Airflow but no Warmfleet, so these modules cannot go through `warmfleet.airflow.compat`. They are the
only others that use Airflow's private names.
"""
