"""What the encoding refuses, what decoding never does, and how a large result is cut down."""

import dataclasses
import datetime as dt
import json
import os
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest

from warmfleet.runtime.values import Decoder, DecodingError, Encoder, EncodingError, decode, encode, references_in
from warmfleet.runtime.values.calls import encode_result
from warmfleet.runtime.values.nodes import FOLDER, TAG

built = []


@dataclasses.dataclass
class Account:
    owner: object

    def __post_init__(self):
        built.append(self)


class Frame(pd.DataFrame):
    pass


def looped():
    value = []
    value.append(value)
    return value


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ({"a": [1, Account(threading.Lock())]}, r"^rows\['a'\]\[1\]\.owner is of type lock, which cannot travel"),
        ({threading.Lock(): 1}, "^rows has a key that is of type lock"),
        ((each for each in "ab"), r"Wrap it in list\(\)"),
        (["\ud800"], r"^rows\[0\] is not valid Unicode"),
        (looped(), "^rows contains itself"),
        (pl.LazyFrame(), r"\.collect\(\)"),
        (pl.Series("o", [object()], dtype=pl.Object), "Python objects in its column 'o'"),
        (pd.DataFrame({"a": [1, object()]}), r"^rows\['a'\]\[1\] is of type object"),
        (Frame(), "is a Frame, which would arrive as a pandas.DataFrame"),
        (np.ma.array([1], mask=[True]), "is a MaskedArray"),
        (Path("/no/such/place"), "is a Path at which there is no file or folder"),
    ],
    ids=lambda each: type(each).__name__,
)
def test_a_part_that_cannot_travel_is_named(value, message, tmp_path):
    with pytest.raises(EncodingError, match=message):
        Encoder(folder=str(tmp_path), result=True).encode(value, "rows")


@pytest.mark.parametrize("kind", ["dataclass", "model", "enum", "named tuple", "date", "subprocess.Popen"])
@pytest.mark.parametrize("name", ["this:x", "subprocess:Popen", "os:system", "builtins:dict", "builtins:eval"])
def test_decoding_imports_and_calls_nothing_that_the_data_names(kind, name, tmp_path):
    command = f"touch {tmp_path}/ran"

    with pytest.raises(DecodingError):
        decode({TAG: kind, "class": name, "value": [["args", command], ["shell", True], ["name", command]]})

    assert "this" not in sys.modules
    assert not list(tmp_path.iterdir())


def test_decoding_runs_no_constructor_and_reads_no_pickle(tmp_path):
    data = encode(Account("ann"))
    built.clear()
    np.save(tmp_path / "a.npy", np.array([Account("bob")]), allow_pickle=True)
    decoder = Decoder(locate=lambda _: str(tmp_path / "a.npy"), scratch=tempfile.mkdtemp)
    built.clear()

    assert decode(data).owner == "ann"
    assert not built
    with pytest.raises(DecodingError, match="damaged"):
        decoder.decode({TAG: "stored", "format": "numpy.ndarray"})


def test_a_class_that_has_changed_is_named():
    with pytest.raises(DecodingError, match="Account has gained the field 'owner'"):
        decode({**encode(Account(1)), "value": []})


def test_pandas_without_pyarrow_is_told_the_fix_and_no_file_is_left(tmp_path):
    program = """if True:
        import sys
        sys.modules["pyarrow"] = None
        import numpy, pandas
        from warmfleet.runtime.values.calls import encode_result
        encode_result([numpy.ones(1), pandas.DataFrame({"a": [1]})], sys.argv[1], 1, 1000)
    """

    ran = subprocess.run([sys.executable, "-c", program, tmp_path], capture_output=True, text=True)

    assert "result[1] cannot be stored. Storing or reading a frame needs pyarrow" in ran.stderr
    assert """add "pyarrow" to the pool's `requirements`""" in ran.stderr
    assert not list(tmp_path.iterdir())


def through_outputs(value, folder, chunk_size=None):
    """Return a result's encoded data, with a limit of 100 kB, and what that decodes to."""
    text = encode_result(value, str(folder), 7, 100_000, chunk_size)
    assert len(text) <= 100_000
    decoder = Decoder(
        locate=lambda each: f"{folder}/{each['path']}", scratch=lambda: tempfile.mkdtemp(dir=folder.parent)
    )
    return json.loads(text), decoder.decode(json.loads(text))


def test_of_a_large_dict_only_the_large_entries_are_stored(tmp_path):
    value = {"count": 3, "names": ["n"] * 500, "rows": [{"day": dt.date(2030, 1, 1)}] * 5000, "text": "é" * 200_000}

    data, arrived = through_outputs(value, tmp_path)

    assert arrived == value
    assert {key for key, each in data.items() if references_in(each)} == {"rows", "text"}


def test_many_arrays_and_files_become_one_stored_value(tmp_path):
    (tmp_path / "own.txt").write_text("mine")

    data, arrived = through_outputs([tmp_path / "own.txt", *np.eye(800)], tmp_path)

    assert (data["format"], data["length"], data["job"]) == ("jsonl", 801, 7)
    assert arrived[0].read_text() == (tmp_path / "own.txt").read_text()
    assert np.array_equal(arrived[1:], np.eye(800))


def test_the_large_result_of_a_chunk_keeps_an_element_for_each_item(tmp_path):
    value = [letter * 50_000 for letter in "abc"]

    data, arrived = through_outputs(value, tmp_path, chunk_size=3)

    assert (len(data), arrived) == (3, value)


def test_a_path_keeps_its_name_and_mode_and_one_among_the_outputs_is_not_copied(tmp_path):
    outputs, elsewhere = tmp_path / "outputs", tmp_path / "model"
    for folder in (outputs, elsewhere, elsewhere / "empty"):
        folder.mkdir()
    (outputs / "run.sh").touch(0o755)
    (elsewhere / "link").symlink_to(outputs / "run.sh")

    data, (own, model, everything) = through_outputs([outputs / "run.sh", elsewhere, outputs], outputs)

    assert [each["path"].startswith(FOLDER) for each in data] == [False, True, True]
    assert (own.name, os.access(own, os.X_OK), own != outputs / "run.sh") == ("run.sh", True, True)
    assert {each.name: each.is_symlink() for each in model.iterdir()} == {"empty": False, "link": False}
    assert os.listdir(everything) == ["run.sh"]
