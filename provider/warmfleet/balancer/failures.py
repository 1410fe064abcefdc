"""The ways in which a request ends without its replica's answer."""


class Refusal(Exception):
    """The balancer answers the request itself, with this status. The message goes to the client and to the log."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class ReplicaLost(Exception):
    """The connection to the replica broke, or did not carry HTTP. The replica may have acted on the request."""


class StreamTimeout(Exception):
    """No byte moved in either direction for the whole of the timeout."""
