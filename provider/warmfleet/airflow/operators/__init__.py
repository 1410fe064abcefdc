"""The operators, grouped by what they act on. Airflow stores their class paths, so they must stay where they are."""
