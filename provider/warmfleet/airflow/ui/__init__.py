"""The page in Airflow's UI, its JSON routes, and the operators' links to it. See `docs/monitoring.md`."""
