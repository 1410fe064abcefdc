"""What a waiting task writes to its Airflow log: progress lines, and the output of its job."""
