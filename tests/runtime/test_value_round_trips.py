"""Values come back from the encoding as they went in."""

import collections
import dataclasses
import datetime as dt
import enum
import json
import tempfile
from decimal import Decimal
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple
from unittest import mock
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pendulum
import polars as pl
import pyarrow as pa
import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from polars.testing import assert_frame_equal as assert_polars_equal

from warmfleet.runtime.values import Decoder, Encoder, nodes

quick = settings(max_examples=60, derandomize=True, deadline=None, database=None)


class Colour(enum.Enum):
    RED = "red"
    PAIR = (1, 2)


class Level(str, enum.Enum):
    LOW = "low"


class Access(enum.IntFlag):
    READ = 1
    WRITE = 2


@dataclasses.dataclass(frozen=True, slots=True)
class Box:
    content: Any


@dataclasses.dataclass
class Cents:
    amount: int

    def __post_init__(self):
        self.amount *= 100
        self.doubled = 2 * self.amount


class Point(NamedTuple):
    x: Any
    y: Any


class Order(pydantic.BaseModel, extra="allow"):
    total: Any = pydantic.Field(alias="Total")
    site: pydantic.HttpUrl | None = None
    _seen: int = 0


def round_trip(value, *, whole=False, **options):
    """Encode a value, pass it through JSON text, and decode it. `whole` stores it as a value past the limit is."""
    with tempfile.TemporaryDirectory() as folder:
        encoder = Encoder(folder=folder, **options)
        data = encoder.encode(value)
        text = nodes.dumps(encoder.store(data) if whole else data)
        decoder = Decoder(locate=lambda each: f"{folder}/{each['path']}", scratch=lambda: tempfile.mkdtemp(dir=folder))
        return decoder.decode(json.loads(text))


def described(value):
    """Return a form of a value in which types, zones and digits count, NaN equals NaN, and sets have no order."""
    if isinstance(value, set | frozenset):
        return type(value), sorted(repr(described(each)) for each in value)
    if isinstance(value, dict):
        return type(value), [described(pair) for pair in value.items()]
    if isinstance(value, list | tuple | collections.deque):
        return type(value), [described(each) for each in value]
    if isinstance(value, Box):
        return Box, described(value.content)
    if isinstance(value, Order):
        return Order, described(value.total), value.model_fields_set
    return type(value), repr(value)


zones = st.sampled_from([None, dt.timezone.utc, dt.timezone(dt.timedelta(minutes=-90)), ZoneInfo("Europe/Berlin")])
keys = st.text(max_size=3) | st.sampled_from([nodes.TAG, "value", "class"])
hashable = st.one_of(
    *(st.none(), st.booleans(), st.integers(), st.floats(), keys, st.binary(), st.uuids(), st.fractions()),
    *(st.dates(), st.datetimes(timezones=zones), st.times(timezones=zones), st.timedeltas(), st.complex_numbers()),
    st.decimals(allow_nan=False),
    st.sampled_from([*Colour, Level.LOW, Access.READ | Access.WRITE, Access(0), range(1, 9, 2), PurePosixPath("a/b")]),
)
numpy_scalars = arrays.scalar_dtypes().flatmap(lambda dtype: arrays.arrays(dtype, 1)).map(lambda array: array[0])
anything = st.recursive(
    hashable | numpy_scalars,
    lambda inner: st.one_of(
        *(st.lists(inner), st.tuples(inner, inner), st.sets(hashable), st.frozensets(hashable)),
        *(st.dictionaries(keys, inner), st.dictionaries(hashable, inner), st.builds(Box, inner)),
        *(st.builds(Point, inner, inner), st.builds(Order, Total=inner), st.lists(inner).map(collections.deque)),
    ),
    max_leaves=8,
)
as_in_0_1_0 = st.recursive(
    st.one_of(
        *(st.none(), st.booleans(), st.integers(), st.floats(allow_nan=False, allow_infinity=False), keys),
        st.sampled_from([Level.LOW, Access.READ, np.float64(1.5), np.str_("a")]),
    ),
    lambda inner: st.one_of(
        *(st.lists(inner), st.tuples(inner), st.builds(Point, inner, inner)),
        st.dictionaries(keys | st.integers() | st.booleans() | st.none(), inner).map(collections.OrderedDict),
    ),
    max_leaves=8,
)


@settings(quick, max_examples=200)
@given(anything, st.booleans())
def test_any_value_comes_back_with_its_types(value, whole):
    assert described(round_trip(value, exact=True, whole=whole)) == described(value)


@quick
@given(as_in_0_1_0)
def test_a_result_that_json_accepts_arrives_as_json_gives_it_whatever_stands_beside_it(value):
    expected = [json.loads(json.dumps(value)), dt.date(2030, 1, 1)]

    assert described(round_trip([value, dt.date(2030, 1, 1)], result=True)) == described(expected)


@pytest.mark.parametrize(
    "value",
    [
        pendulum.datetime(2030, 10, 27, 2, 30, tz="Europe/Berlin", fold=0),
        pendulum.datetime(2030, 10, 27, 2, 30, tz="Europe/Berlin", fold=1),
        pendulum.datetime(2030, 1, 1, microsecond=1),
        pendulum.datetime(2030, 1, 1, tz=pendulum.FixedTimezone(3600)),
        pendulum.naive(2030, 1, 1),
        pendulum.date(2030, 1, 1),
        pendulum.time(1, 2, 3),
        pendulum.duration(years=1, months=2, days=3, seconds=4),
        pendulum.duration(hours=-5),
        pendulum.timezone("Asia/Tokyo"),
        pd.Timestamp("2030-01-01 00:00:00.000000001", tz="Asia/Tokyo"),
        pd.Timestamp("2030-01-01", tz="UTC"),
        pd.Timestamp("2030-01-01"),
        pd.Timedelta(1),
        pd.Period("2030-01"),
        pd.NaT,
        pd.NA,
        Decimal("NaN"),
        Decimal("0.10000000000000000000000000000000001"),
        bytearray(b"\0\xff"),
        Path("/only/a/name"),
        collections.Counter("aab"),
        collections.defaultdict(list, a=[1]),
        np.bytes_(b""),
        np.array([["a", None], [1, (2,)]], dtype=object),
    ],
    ids=repr,
)
def test_the_values_of_common_libraries_come_back(value):
    assert described(round_trip(value, exact=True)) == described(value)


def test_a_record_is_not_built_a_second_time():
    order = Order(Total=Cents(3), site="https://example.org/a", note="extra")
    order._seen = 7

    arrived = round_trip(order)

    assert arrived == order
    assert (arrived.total.amount, arrived.total.doubled, arrived._seen, arrived.note) == (300, 600, 7, "extra")
    assert round_trip(pydantic.RootModel([1])).root == [1]


@quick
@given(
    arrays.arrays(arrays.scalar_dtypes() | arrays.unicode_string_dtypes(), arrays.array_shapes(min_dims=0, min_side=0))
)
def test_an_array_comes_back(array):
    arrived = round_trip({"nested": [array.T]}, whole=True)["nested"][0]

    np.testing.assert_array_equal(arrived, array.T, strict=True)
    assert arrived.flags.writeable


def nullable(values):
    return st.none() | values


words = st.text("abé\0", max_size=3)
instants = st.datetimes(dt.datetime(1980, 1, 1), dt.datetime(2100, 1, 1))
small = st.integers(0, 100)
COLUMN_TYPES = [
    *((dtype, small) for dtype in ("int8", "uint64", "int64", "float32", "complex128", "Sparse[int64]")),
    *((dtype, nullable(small)) for dtype in ("Int16", "Float64", "int32[pyarrow]", "category", object)),
    *((dtype, nullable(words)) for dtype in ("str", "string[python]", "string[pyarrow]", "category", object)),
    *((dtype, nullable(instants)) for dtype in ("datetime64[ns]", "datetime64[us]", "period[D]", object)),
    ("datetime64[us, Europe/Berlin]", nullable(instants.map(lambda each: each.replace(tzinfo=dt.timezone.utc)))),
    ("timedelta64[us]", nullable(st.timedeltas(dt.timedelta(-9), dt.timedelta(9)))),
    ("float64", st.floats()),
    ("bool", st.booleans()),
    ("boolean", nullable(st.booleans())),
    ("interval[float64]", nullable(small.map(lambda left: pd.Interval(left, left + 0.5)))),
    (pd.CategoricalDtype(["z", "unused", "a"], ordered=True), nullable(st.sampled_from("az"))),
    (object, words | st.just(float("nan"))),
    (object, st.one_of(st.none(), st.dates(), st.decimals(0, 9, places=2), st.binary(), st.sampled_from(Colour))),
]
CELL_TYPES = [(object, st.lists(small) | st.dictionaries(words, small))]


@st.composite
def columns(draw, rows, types=COLUMN_TYPES):
    dtype, cells = draw(st.sampled_from(types))
    return pd.Series(draw(st.lists(cells, min_size=rows, max_size=rows)), dtype=dtype)


@st.composite
def indexes(draw, length):
    names = nullable(words | small)
    levels = columns(length, [each for each in COLUMN_TYPES if "Sparse" not in str(each[0])])
    kind = draw(st.sampled_from(["range", "days", "plain", "plain", "multi"]))
    if kind == "range":
        return pd.RangeIndex(5, 5 + 2 * length, 2, name=draw(names))
    if kind == "days":
        return pd.date_range("2030-03-30", periods=length, tz=draw(zones), name=draw(names))
    if kind == "plain":
        values = draw(levels)
        return pd.Index(values, dtype=values.dtype, name=draw(names))
    return pd.MultiIndex.from_arrays([draw(levels), draw(levels)], names=[draw(names), None])


@st.composite
def frames(draw):
    rows, width = draw(st.integers(0, 4)), draw(st.integers(0, 4))
    data = {at: draw(columns(rows, COLUMN_TYPES + CELL_TYPES)) for at in range(width)}
    frame = pd.DataFrame(data, index=pd.RangeIndex(rows))
    frame.index, frame.columns = draw(indexes(rows)), draw(indexes(width))
    return frame


def assert_same_frame(arrived, frame):
    pd.testing.assert_frame_equal(arrived, frame, check_exact=True, check_index_type=True, check_column_type=True)
    assert described(arrived.to_numpy(object).tolist()) == described(frame.to_numpy(object).tolist())


@settings(quick, max_examples=120)
@given(frames(), st.sampled_from([0, 2**30]))
def test_a_frame_comes_back_with_its_index_and_dtypes(frame, mapped_from):
    with mock.patch("warmfleet.runtime.values.frames._MAPPED_BYTES", mapped_from):
        assert_same_frame(round_trip(frame), frame)


def test_changing_a_large_frame_leaves_its_file_as_it_is(tmp_path):
    count = np.arange(800_000)
    frame = pd.DataFrame({"n": count, "at": count.astype("M8[s]"), "maybe": pd.array(count), "odd": count % 2 == 1})
    reference = Encoder(folder=str(tmp_path)).encode(frame)
    decoder = Decoder(locate=lambda each: str(tmp_path / each["path"]), scratch=tempfile.mkdtemp)
    first = decoder.decode(reference)

    for column in range(4):
        first.iloc[0, column] = frame.iloc[1, column]

    assert first.iloc[0].tolist() == frame.iloc[1].tolist()
    pd.testing.assert_frame_equal(decoder.decode(reference), frame)


def test_the_frames_of_everyday_operations_come_back_and_can_be_changed():
    base = pd.DataFrame({"shop": list("aab"), "n": [1, 5, 9], "day": pd.to_datetime(["2030-01-01"] * 3)})
    base["bin"] = pd.cut(base.n, [0, 4, 10])
    base["vector"] = [np.ones(2, "float32"), None, np.zeros(3, "float32")]
    base["maybe"] = pd.array([1, None, 3])
    base["local"] = base.day.dt.tz_localize("dateutil/Europe/Paris")
    base.attrs = {"source": dt.date(2030, 1, 1)}
    pivoted = base.pivot_table(index="shop", columns="bin", values=["n"], aggfunc=["sum", "max"], observed=False)

    for frame in (base.drop(columns="local"), pivoted, base.describe(), base.iloc[::-2, :4], pd.DataFrame()):
        arrived = round_trip(frame)
        assert_same_frame(arrived, frame)
        assert arrived.attrs == frame.attrs
        for column in range(arrived.shape[1]):
            arrived.iloc[0, column] = arrived.iloc[-1, column]
    assert round_trip(base).local.tolist() == base.local.tolist()
    for series in (base.groupby(["shop", "day"]).n.sum(), pd.Series([1.5]), base.bin.value_counts()):
        pd.testing.assert_series_equal(round_trip(series), series)
    pd.testing.assert_extension_array_equal(round_trip(base.bin.unique()), base.bin.unique())
    pd.testing.assert_index_equal(round_trip(base.columns), base.columns)


def test_polars_and_arrow_objects_come_back():
    frame = pl.DataFrame(
        {"n": [1, None], "tags": [["a"], []], "at": [dt.datetime(2030, 1, 1, tzinfo=ZoneInfo("Asia/Tokyo")), None]}
    ).with_columns(size=pl.Series(["s", "l"], dtype=pl.Enum(["s", "m", "l"])))
    words = pa.chunked_array([pa.array(["a"]).dictionary_encode(), pa.array(["b"]).dictionary_encode()])
    table = pa.table({"n": [1, None], "word": words}, metadata={"origin": "test"})

    assert_polars_equal(round_trip(frame), frame)
    assert round_trip(frame["n"]).equals(frame["n"], check_names=True, check_dtypes=True)
    arrived = round_trip(table)
    assert (arrived.to_pydict(), arrived.schema.metadata) == (table.to_pydict(), {b"origin": b"test"})
    assert arrived.schema == table.schema
    for value in (table["n"], pa.array([1.5]), pa.record_batch({"n": [1]})):
        assert round_trip(value).equals(value)


def test_other_programs_can_read_a_stored_frame(tmp_path):
    frame = pd.DataFrame({"n": [1, 2], "shop": pd.Categorical(["a", "b"])}, index=pd.Index(["x", "y"], name="id"))

    reference = Encoder(folder=str(tmp_path)).encode(frame)

    stored = pl.read_ipc(tmp_path / reference["path"])
    assert stored.to_dict(as_series=False) == {"n": [1, 2], "shop": ["a", "b"], "id": ["x", "y"]}
