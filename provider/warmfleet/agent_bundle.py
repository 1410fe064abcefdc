"""Pack the agent into one file, which `python3 agent.pyz` runs."""

import functools
import io
import zipfile
from pathlib import Path

# The agent, all of our code that it may import, and the runtime that it gives to the user's Python.
_SOURCES = ("agent/**/*.py", "runtime/**/*.py", "system/**/*.py", "backoff.py", "timeouts.py", "tls.py")


@functools.cache
def build() -> bytes:
    """Return the bundle. The same sources give the same bytes on any machine, so a backend can pin their hash."""
    package = Path(__file__).parent
    paths = (path for pattern in _SOURCES for path in package.glob(pattern))
    sources = {path.relative_to(package.parent).as_posix(): path.read_bytes() for path in paths}
    sources["warmfleet/__init__.py"] = b""  # the real one exports the client, which the bundle lacks
    sources["__main__.py"] = b"from warmfleet.agent.main import main\n\nmain()\n"
    buffer = io.BytesIO()
    # Not compressed: zlib's output differs between its builds, and a small image may lack it.
    with zipfile.ZipFile(buffer, "w") as bundle:
        for name in sorted(sources):
            bundle.writestr(zipfile.ZipInfo(name), sources[name])
    return buffer.getvalue()
