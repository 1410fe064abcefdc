import pytest
from hypothesis import given
from hypothesis import strategies as st

from warmfleet.airflow.logs.job_log import JobLog, LogPosition, readable
from warmfleet.model.views import SETUP_BEGINS, SETUP_ENDS, LogPage


def page(content, offset, end=None, complete=False, attempts=1):
    end = len(content) if end is None else min(end, len(content))
    text = content[offset:end].decode(errors="replace")
    return LogPage(text=text, offset=offset, next_offset=end, size=len(content), complete=complete, attempts=attempts)


def new_log():
    records = []
    return JobLog(1, LogPosition(), 20, records.append), records


@given(
    st.lists(st.text("ab %{", max_size=8), max_size=200),
    st.lists(st.tuples(st.integers(1, 400), st.booleans()), max_size=30),
)
def test_lines_arrive_once_and_whole_however_pages_and_restarts_fall(lines, steps):
    content = "".join(f"{line}\n" for line in lines).encode()
    log, records = new_log()
    for size, restart in [*steps, (len(content), False)]:
        log.feed(page(content, log.offset, log.offset + size))
        if restart:
            log = JobLog(1, log.position, 20, records.append)
    log.close()

    assert [line for record in records for line in record.split("\n")] == lines


def test_a_restart_after_invalid_bytes_leaves_no_gap():
    content = b"first\n\xff\xfe second half\n"
    log, records = new_log()
    log.feed(page(content, 0, 12))
    log = JobLog(1, log.position, 20, records.append)
    log.feed(page(content, log.offset))

    assert (records[0], records[-1]) == ("first", "\ufffd\ufffd second half")


@pytest.mark.parametrize(
    ("line", "shown"),
    [
        (" 10%\r 50%\r100%", "100%"),
        ("windows\r", "windows"),
        ("\x1b[2K\x1b[1A\x1b[31mred\x1b[0m\0\tend", "\x1b[31mred\x1b[0m\tend"),
    ],
)
def test_a_line_reads_as_on_a_terminal(line, shown):
    assert readable(line) == shown


def test_a_progress_bar_that_never_ends_its_line_is_not_held_for_ever():
    content = b"".join(b"\r%d%%" % step for step in range(10_000))
    log, records = new_log()
    log.feed(page(content, 0))
    assert (records, log.position.offset) == (["9999%"], len(content))


def test_setup_is_folded_even_in_a_flood_and_closed_even_if_it_fails():
    content = "\n".join([SETUP_BEGINS, *"x" * 100, SETUP_ENDS, "run", SETUP_BEGINS, "failed"]).encode()
    log, records = new_log()
    log.feed(page(content, 0))
    log.close()

    group, end = "::group::Setup", "::endgroup::"
    assert records == [group, "\n".join("x" * 100), end, "run", group, "failed", end]


def test_what_was_rotated_away_is_reported():
    log, records = new_log()
    log.feed(page(b"lost\nkept\n", 5))
    assert records == ["[warmfleet] 5 bytes were rotated away before they could be read", "kept"]
