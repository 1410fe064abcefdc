"""The helpers of nightly_etl.py. They travel to the workers with the functions that use them."""
