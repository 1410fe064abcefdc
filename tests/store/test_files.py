import errno
import time

import pytest

from warmfleet.model.limits import MIB
from warmfleet.store.files import FileStore, LostFileError
from warmfleet.store.patience import Patience


def store(files, content):
    with files.begin() as incoming:
        incoming.write(content)
        return incoming.finish()


def test_a_damaged_file_is_refused_at_once_even_if_it_cannot_be_set_aside(tmp_path):
    files, content = FileStore(tmp_path), bytes(2 * MIB)
    digest = store(files, content)
    (tmp_path / digest).write_bytes(content[:-1] + b"?")
    (tmp_path / f"{digest}.damaged").mkdir()
    blocks = files.read(digest)
    assert next(blocks) == content[:MIB]
    for attempt in (blocks, files.read(digest)):
        with pytest.raises(LostFileError, match="is damaged"):
            next(attempt)
    assert b"".join(files.read(store(files, content))) == content


def test_only_a_full_disk_is_waited_for_and_only_for_a_minute(monkeypatch):
    patience, full = Patience(), OSError(errno.ENOSPC, "No space left on device")

    def allowed_at(second):
        monkeypatch.setattr(time, "monotonic", lambda: second)
        return patience.allows_retry(full)

    assert [allowed_at(second) for second in (0, 30, 59, 61, 90, 1000)] == [True, True, True, False, False, True]
    assert not patience.allows_retry(PermissionError(errno.EACCES, "Permission denied"))
