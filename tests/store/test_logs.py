from hypothesis import given
from hypothesis import strategies as st

from warmfleet.store.logs import LogStore


def read_all(store, limit):
    text, offset = "", 0
    while offset < store.size("log"):
        page = store.read("log", offset, limit, final=True)
        text, offset = text + page.text, page.next_offset
    return text


@given(st.text(), st.lists(st.integers(1, 9), min_size=1), st.integers(1, 20))
def test_text_comes_back_whole_however_it_is_cut_and_repeated(tmp_path_factory, text, cuts, limit):
    store, data, offset = LogStore(tmp_path_factory.mktemp("logs"), 10_000), text.encode(), 0
    for step in cuts * (len(data) // sum(cuts) + 1):
        start = max(0, offset - 2)
        store.append("log", data[start : offset + step], start)
        offset += step
    assert read_all(store, limit) == text


def test_offsets_survive_rotation_and_a_restart_and_the_size_is_bounded(tmp_path):
    store, lines = LogStore(tmp_path, 100), [f"line {number:04}\n" for number in range(100)]
    for line in lines:
        store.append("log", line.encode())
    store = LogStore(tmp_path, 100)
    assert sum(path.stat().st_size for path in (tmp_path / "log").iterdir()) <= 100
    assert store.read("log", 0, 10, final=False).offset >= 900
    assert store.read("log", 950, 10, final=False).text == lines[95]
    assert store.tail("log", 5) == "".join(lines[95:]).rstrip()


def test_a_cut_character_waits_for_its_rest_and_invalid_bytes_do_no_harm(tmp_path):
    store = LogStore(tmp_path, 1000)
    store.append("log", b"\xff" + "é".encode()[:1])
    assert [store.read("log", 0, 99, final=final).next_offset for final in (False, True)] == [1, 2]
    store.append("log", "é".encode()[1:])
    assert read_all(store, 99) == "\ufffdé"


def test_a_gap_is_skipped(tmp_path):
    store = LogStore(tmp_path, 1000)
    store.append("log", b"before\n")
    store.append("log", b"after\n", 50)
    assert (read_all(store, 99), store.read("log", 7, 99, final=True).offset) == ("before\nafter\n", 50)
