"""`python -m warmfleet.controller.supervisor`, the command by which every release starts a supervised controller."""

import sys

from warmfleet.controller.process.supervisor import main
from warmfleet.runtime.process_name import set_process_name

if __name__ == "__main__":
    set_process_name("warmfleet.controller.supervisor")
    sys.exit(main(sys.argv[1:]))
