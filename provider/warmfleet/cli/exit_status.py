"""The exit statuses of the command line."""

DONE = 0
FAILED = 1  # the operation or the job failed
BAD_INPUT = 2
