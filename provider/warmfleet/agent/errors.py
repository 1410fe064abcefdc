"""The errors with which the agent itself fails a job or a replica."""


class AgentError(Exception):
    """Work could not be done for a cause other than the user's own code. The message becomes the reason."""


class RequirementsError(AgentError):
    """The requirements conflict or name what does not exist, so that trying again is of no use."""
