"""The entry point of `agent.pyz`."""

from __future__ import annotations

import os
import sys


def main() -> None:
    if sys.version_info < (3, 9):  # noqa: UP036
        sys.exit(f"The Warmfleet agent needs Python 3.9 or newer, and this is {sys.version.split()[0]}.")

    from warmfleet.agent.watchdog import Watchdog

    watchdog = Watchdog()
    if not os.environ.get("WARMFLEET_AGENT_URL", "").lower().startswith("https:"):
        # asyncio does without it, and OpenSSL would be a fifth of the agent's memory.
        sys.modules["ssl"] = None  # type: ignore[assignment]

    import asyncio
    import traceback

    from warmfleet.agent.config import AgentConfig, ConfigError
    from warmfleet.agent.console import note
    from warmfleet.agent.lifecycle import Agent
    from warmfleet.runtime.process_name import AGENT_NAME, set_process_name

    set_process_name(AGENT_NAME)

    async def run() -> None:
        await Agent(AgentConfig(os.environ), watchdog).run()

    code = 1
    try:
        asyncio.new_event_loop().run_until_complete(run())
        code = 0
    except (ConfigError, OSError) as error:
        note(f"cannot run: {error}")
    except BaseException:
        note(traceback.format_exc())
    finally:
        # A normal exit would wait for threads, such as one that is stuck looking up the controller's name.
        os._exit(code)
