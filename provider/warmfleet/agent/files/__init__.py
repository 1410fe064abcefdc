"""The files that come and go with work: workdirs, mounts, outputs and results."""
