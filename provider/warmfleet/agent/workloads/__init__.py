"""Airflow's workloads: the fork servers that run them, and the DAG bundles that they read."""
