"""One run of the controller's process. `warmfleet controller run` puts a supervisor around it."""

import argparse
import logging
import os
import sys
import warnings

import uvloop

from warmfleet.controller.process.server import serve
from warmfleet.model.errors import InvalidInputError, UnavailableError
from warmfleet.runtime.process_name import set_process_name
from warmfleet.store.database import LockHeldError

# Trying again can cure 1. It cannot cure 2, and 3 means that there is no need.
_EXIT_STATUS = {UnavailableError: 1, InvalidInputError: 2, LockHeldError: 3}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m warmfleet.controller", description=__doc__)
    parser.add_argument("--embedded", action="store_true", help="exit after a while with no fleet, job or client")
    parser.add_argument("--wait-for-lock", action="store_true", help="stand by while another controller is active")
    arguments = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    for name in ("alembic", "uvicorn"):
        logging.getLogger(name).setLevel(logging.WARNING)
    # FastAPI hides this one itself, but not reliably beside other threads.
    warnings.filterwarnings("ignore", "The 'alias' attribute with value")
    try:
        uvloop.new_event_loop().run_until_complete(serve(arguments.embedded, arguments.wait_for_lock))
    except (UnavailableError, InvalidInputError, LockHeldError) as error:
        logging.error("%s", error)
        return next(status for kind, status in _EXIT_STATUS.items() if isinstance(error, kind))
    except Exception:
        logging.exception("The controller failed")
        return 1
    return 0


if __name__ == "__main__":
    set_process_name("warmfleet.controller")
    status = main()
    sys.stderr.flush()
    # Stopping is the same as crashing, by design, so there is nothing in a thread or a long poll worth waiting for.
    os._exit(status)
