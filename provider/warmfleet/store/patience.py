"""How long a failing write to the state folder may hold up the workers."""

import errno
import time

FULL_DISK = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_PATIENCE_SECONDS = 60
_REMEMBERED = 1000


class Patience:
    """Tells a write that is worth repeating from one that must be given up.

    Someone may free a full disk, so the writer is asked to repeat for a minute. No other error passes by itself.
    """

    def __init__(self) -> None:
        self._failing: dict[str, tuple[float, float]] = {}  # the times of the first and the last failure

    def allows_retry(self, error: OSError, subject: str = "") -> bool:
        """Count a failure to write `subject`, and return whether the writer should try again."""
        if error.errno not in (*FULL_DISK, errno.EMFILE, errno.ENFILE):
            return False
        now = time.monotonic()
        first, last = self._failing.pop(subject, (now, now))
        # A writer repeats within seconds, so a failure after a longer pause is a new one.
        if now - last > _PATIENCE_SECONDS:
            first = now
        if len(self._failing) >= _REMEMBERED:
            del self._failing[next(iter(self._failing))]
        self._failing[subject] = first, now
        return now - first < _PATIENCE_SECONDS
