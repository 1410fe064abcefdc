"""`python -m warmfleet.controller.supervisor`, the command by which every release starts a supervised controller."""

import sys

from warmfleet.controller.process.supervisor import main

if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
