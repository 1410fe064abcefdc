"""What this Airflow deployment is called, how it names its runs and tasks, and which connections it has."""
