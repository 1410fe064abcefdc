"""Calls to the controller: what they say, where they go, and how they are sent and retried."""
