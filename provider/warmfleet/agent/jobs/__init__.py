"""Running the jobs that the controller assigns to a worker."""
