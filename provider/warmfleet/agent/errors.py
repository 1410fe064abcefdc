"""The error with which the agent itself fails a job or a replica."""


class AgentError(Exception):
    """Work could not be done for a cause other than the user's own code. The message becomes the reason."""
