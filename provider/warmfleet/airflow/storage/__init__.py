"""Reads a batch's items from files, and writes results and outputs to files, wherever Airflow can reach them."""
