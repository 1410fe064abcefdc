"""Everything that outlives the controller's process: the database, logs and uploaded files."""
