import sys

from warmfleet.cli import main

sys.exit(main())
