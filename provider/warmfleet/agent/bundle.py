"""The agent as one file, which `python3 agent.pyz` runs."""

import functools
import io
import zipfile
from pathlib import Path

_PACKAGE = "warmfleet_agent"


@functools.cache
def build() -> bytes:
    """The same sources give the same bytes on any machine, so a backend can pin their hash."""
    sources = {f"{_PACKAGE}/{path.name}": path.read_bytes() for path in Path(__file__).parent.glob("*.py")}
    sources["__main__.py"] = f"from {_PACKAGE}.main import main\n\nmain()\n".encode()
    buffer = io.BytesIO()
    # Not compressed: zlib's output differs between its builds, and a small image may lack it.
    with zipfile.ZipFile(buffer, "w") as bundle:
        for name in sorted(sources):
            bundle.writestr(zipfile.ZipInfo(name), sources[name])
    return buffer.getvalue()
