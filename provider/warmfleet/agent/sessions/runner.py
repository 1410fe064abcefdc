"""Start and end sessions as the controller orders."""

from __future__ import annotations

from warmfleet.agent.context import ReplicaContext
from warmfleet.agent.link.exchange import Message
from warmfleet.agent.sessions.session import Session


class SessionRunner:
    """Applies the part of the orders that concerns sessions."""

    def __init__(self, context: ReplicaContext) -> None:
        self._context = context
        self._sessions: dict[str, Session] = context.exchange.sessions
        self._ending: set[Session] = set()

    def apply(self, orders: list[Message]) -> None:
        for gone in self._sessions.keys() - {order["id"] for order in orders}:
            session = self._sessions.pop(gone)
            session.close()
            self._ending.add(session)
        self._ending = {session for session in self._ending if not session.task.done()}
        for order in orders:
            if order["id"] not in self._sessions:
                self._sessions[order["id"]] = Session(self._context, order)
            self._sessions[order["id"]].take(order["caller"])
