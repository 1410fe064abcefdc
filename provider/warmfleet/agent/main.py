"""Where `agent.pyz` starts."""

from __future__ import annotations

import os
import sys


def main() -> None:
    if sys.version_info < (3, 9):  # noqa: UP036
        sys.exit(f"The Warmfleet agent needs Python 3.9 or newer, and this is {sys.version.split()[0]}.")
    if not os.environ.get("WARMFLEET_AGENT_URL", "").lower().startswith("https:"):
        # asyncio does without it, and OpenSSL would be a fifth of the agent's memory.
        sys.modules["ssl"] = None  # type: ignore[assignment]

    import asyncio
    import traceback

    from .config import Config, ConfigError
    from .exchange import note
    from .replica import Replica

    async def run() -> None:
        await Replica(Config(os.environ)).run()

    code = 1
    try:
        asyncio.new_event_loop().run_until_complete(run())
        code = 0
    except (ConfigError, OSError) as error:
        note(f"cannot run: {error}")
    except Exception:
        note(traceback.format_exc())
    # Every process of ours has ended, and no transfer that is still in a thread is worth waiting for.
    os._exit(code)
