"""The script that starts a resident process: `python launch.py MODULE` calls `main` in that module of this package."""

import importlib
import os
import sys

if __name__ == "__main__":
    folder = os.path.dirname(os.path.realpath(__file__))
    # Python has put this file's folder first, where our modules would hide the user's modules of the same names.
    if sys.path and sys.path[0] == folder:
        del sys.path[0]
    sys.path.insert(0, os.path.dirname(folder))
    importlib.import_module(f"{os.path.basename(folder)}.process_name").set_process_name("warmfleet.resident")
    module = importlib.import_module(f"{os.path.basename(folder)}.{sys.argv.pop(1)}")
    del sys.path[0]
    module.main()
