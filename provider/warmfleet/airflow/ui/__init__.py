"""Warmfleet's page in Airflow's UI, the JSON routes behind it, and the operators' links to it."""
