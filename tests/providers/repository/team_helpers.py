import time
from pathlib import Path

VERSION = 1


def version_after_go(folder):
    Path(folder, "started").touch()
    while not Path(folder, "go").exists():
        time.sleep(0.05)
    return VERSION
