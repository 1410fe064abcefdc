import json
import re
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from warmfleet.agent.link.logs import SEGMENT_BYTES, Log, Spool
from warmfleet.agent.link.masking import Masker


@given(st.lists(st.text("ab", min_size=4, max_size=7), max_size=3), st.lists(st.text("ab-", max_size=9), max_size=9))
def test_masking_does_not_depend_on_where_writes_are_cut(secrets, writes):
    masker = Masker(secrets)
    masked = (b"".join(masker.feed(write.encode()) for write in writes) + masker.flush()).decode()
    assert masked == masker.text("".join(writes))
    assert not any(secret in masked for secret in secrets)


def test_only_what_may_become_a_secret_is_held_back():
    assert Masker(["secret"]).feed(b"progress: 5% sec") == b"progress: 5% "


def test_a_secret_is_masked_line_by_line_and_inside_json():
    secret = 'first line of a long key\nsecond "line" of the key\n'
    masker = Masker([secret, "1"])
    assert masker.text(f"1 {secret.splitlines()[1]} {json.dumps(secret)}") == '1 *** "***\\n"'


def take_all(log):
    received = b""
    while log.acknowledged < log.size:
        received += log.next_chunk()
        log.acknowledge(len(received))
    return received


def test_a_chunk_in_flight_may_go_to_disk_before_it_is_acknowledged(tmp_path):
    log = Log(Spool(str(tmp_path), lambda within: None), "job", [])
    log.write(b"first")
    sent = log.next_chunk()
    log.write(b"x" * SEGMENT_BYTES)
    log.write(b"last")
    log.acknowledge(len(sent))
    assert log.next_chunk() == b"x" * SEGMENT_BYTES
    log.acknowledge(len(sent) + SEGMENT_BYTES)
    assert log.next_chunk() == b"last"


@pytest.mark.parametrize("trouble", ["limit", "disk"])
def test_with_no_room_the_middle_is_dropped_and_counted(tmp_path, trouble):
    folder = tmp_path / "spool"
    log = Log(Spool(str(folder), lambda within: None, limit=3 * SEGMENT_BYTES), "job", [])
    if trouble == "disk":
        shutil.rmtree(folder)
    written = b"".join(b"%09d\n" % number for number in range(500_000))
    for start in range(0, len(written), 50_000):
        log.write(written[start : start + 50_000])
    assert sum(path.stat().st_size for path in folder.glob("*")) <= 3 * SEGMENT_BYTES
    log.flush()
    head, dropped, tail = re.split(rb"\n\[warmfleet\] (\d+) bytes .*\n", take_all(log))
    assert written.startswith(head)
    assert written.endswith(tail)
    assert len(head) + int(dropped) + len(tail) == len(written)
    assert len(head) + len(tail) < 5 * SEGMENT_BYTES
