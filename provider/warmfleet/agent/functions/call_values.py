"""The agent's part in one call's values: it provides the files of the arguments, and keeps those of the result."""

from __future__ import annotations

import json

from warmfleet.agent.files.values import ValueCache
from warmfleet.agent.link.exchange import Message
from warmfleet.agent.threads import in_thread
from warmfleet.runtime.values.nodes import dumps, fill_in_digest, references_in
from warmfleet.system.removal import remove


class CallValues:
    """Holds the stored values that a call reads, for as long as it runs.

    :param scratch: where the call may put its own copies of the files and folders among them
    """

    def __init__(self, cache: ValueCache, scratch: str) -> None:
        self._cache = cache
        self._scratch = scratch
        self._files: dict[str, str] = {}

    async def provide(self, assignment: Message) -> Message:
        """Fetch the stored values among the arguments, and return what the resident process needs to read them."""
        call, item_encoded = assignment["function"], assignment.get("item_encoded", False)
        encoded = [call.get("args"), *call.get("kwargs", {}).values()] if call.get("encoded") else []
        self._files = await self._cache.acquire(references_in([encoded, item_encoded and assignment["item"]]))
        return {"files": self._files, "scratch": self._scratch, "item_encoded": item_encoded}

    def finish(self, ending: Message, outputs: str) -> None:
        """Let the arguments go. Complete the references in the result, and keep their files for later calls."""
        if self._files:
            self._cache.release(self._files)
            in_thread(remove, self._scratch)
        data = json.loads(ending.get("result") or "null") if ending.get("encoded") else None
        if references := references_in(data):
            if "outputs" in ending:
                fill_in_digest(data, ending["outputs"])
                ending["result"] = dumps(data)
                self._cache.keep(references, outputs)
            else:
                del ending["result"]
