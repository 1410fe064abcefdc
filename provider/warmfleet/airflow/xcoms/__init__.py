"""The values that tasks pass to each other. Airflow stores them, so their shapes must not change."""
