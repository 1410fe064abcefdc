"""The logic of waiting for a job, a fleet or a log. It does no I/O, so both clients share it."""
