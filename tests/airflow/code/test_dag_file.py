"""What a function uses of its DAG file reaches the worker, and nothing else does."""

import shutil
import sys

import pytest

from tests.airflow.code.conftest import HEADER

OLDEST_PYTHON = shutil.which("python3.9")

CASES = {
    "imports, constants and helpers": (
        """
        import json, os.path, xml.dom.minidom, email.utils as mail
        from collections import Counter as Tally
        from string import *
        from pathlib import Path

        LIMIT = 2
        hex = "taken"

        def first(words):
            return [word for word in words[:LIMIT]]

        def main(separator=os.sep, *, limit=LIMIT):
            tag = xml.dom.minidom.parseString("<a/>").firstChild.tagName
            found = json.dumps(Tally(first("aab"))), os.path.basename("x/y"), mail.unquote("<z>"), capwords(digits[:2])
            return [*found, tag, separator, limit, hex, Path("a/b").name, defined_later()]

        with DAG("d"):
            task.warmfleet(worker_pool="p")(main)()

        def defined_later():
            return "later"
        """,
        ['{"a": 2}', "y", "z", "01", "a", "/", 2, "taken", "b", "later"],
    ),
    "constants keep the values of parse time": (
        """
        import collections, datetime, decimal, logging, os, re
        from pathlib import Path
        from airflow.sdk import Variable

        STAGE = os.environ["ONLY_IN_AIRFLOW"]
        REGION = Variable.get("region")
        HERE = Path(__file__).parent
        WORD = re.compile("[a-z]+", re.I)
        log = logging.getLogger("etl")
        SKIPPED = frozenset({"a", 1, (2, 3)})
        RULES = {1: (b"x", decimal.Decimal("1.10")), "when": datetime.date(2030, 1, 2), "clean": str.strip}
        RULES["added"] = float("inf")
        GROUPS = collections.defaultdict(list, a=[1])
        MISSING = object()

        def main(given=MISSING):
            return [
                STAGE, REGION, HERE.name, WORD.findall("Ab1"), log.name, (2, 3) in SKIPPED, repr(RULES[1]),
                RULES["when"].day, RULES["clean"](" x "), str(RULES["added"]), GROUPS["b"], given is MISSING,
            ]
        """,
        ["test", "north", "dags", ["Ab"], "etl", True, "(b'x', Decimal('1.10'))", 2, "x", "inf", [], True],
    ),
    "classes and their instances": (
        """
        import abc, enum, os, typing
        from collections import namedtuple
        from dataclasses import dataclass, field, fields

        Point = namedtuple("Point", "x y")
        Size = enum.Enum("Size", "S M")
        T = typing.TypeVar("T")

        class Color(enum.Flag):
            RED = 1
            BLUE = 2

        class Shape(abc.ABC, typing.Generic[T]):
            __secret = "mangled"
            STAGE = os.environ[
                "ONLY_IN_AIRFLOW"
            ].upper()

            @staticmethod
            def make():
                return KINDS["square"]()

            def tell(self):
                return self.__secret

        class Square(Shape[int]):
            def tell(self):
                return super().tell() + "!"

        Square.sides = 4
        KINDS = {"square": Square}

        @dataclass(frozen=True)
        class Config:
            origin: Point
            color: Color = Color.RED
            stage: str = os.environ["ONLY_IN_AIRFLOW"]
            tags: list = field(default_factory=lambda: [Size.M.name])

        CONFIG = Config(Point(1, 2), Color.RED | Color.BLUE)
        tell = Square().tell

        def main():
            return [
                Square.make().tell(), Square.sides, Shape.STAGE, CONFIG.origin.y, Color.BLUE in CONFIG.color,
                Config(None).stage, Config(None).tags, fields(Config)[0].type is Point, tell(), Config.__qualname__,
            ]
        """,
        ["mangled!", 4, "TEST", 2, True, "test", ["M"], True, "mangled!", "Config"],
    ),
    "closures, lambdas and partials": (
        """
        from functools import partial

        def counter(count):
            def add():
                nonlocal count
                count += 1
            return add, lambda: count

        add, read = counter(10)
        STEPS = [lambda x: x + 1, lambda x: x * 2, *(lambda x, n=n: x - n for n in (1, 2))]
        ADDERS = [(lambda n: lambda x: x + n)(n) for n in (1, 2)]

        def scale(factor, value, offset=0):
            return factor * value + offset

        double = partial(scale, 2, offset=1)

        def work(label):
            add()
            return [label, read(), [step(5) for step in STEPS + ADDERS], double(4)]

        main = partial(work, "bound")
        """,
        ["bound", 11, [6, 10, 4, 3, 6, 7], 9],
    ),
    "decorators": (
        """
        import contextlib, functools

        HANDLERS = []

        def register(function):
            HANDLERS.append(function)
            return function

        def tagged(tag):
            def decorate(function):
                @functools.wraps(function)
                def wrapper(*args):
                    return [tag, function(*args)]
                return wrapper
            return decorate

        @register
        @tagged("outer")
        @functools.lru_cache(maxsize=8)
        def fib(n):
            return n if n < 2 else fib(n - 1)[1] + fib(n - 2)[1]

        @contextlib.contextmanager
        def opened():
            yield "open"

        @functools.singledispatch
        def show(value):
            return "any"

        @show.register
        def _(value: int):
            return "int"

        def plain(n):
            return n

        cached = functools.cache(plain)

        with DAG("d"):
            @task.warmfleet(worker_pool="p")
            @tagged("task")
            @functools.cache
            def main():
                with opened() as state:
                    return [fib(10), fib.__name__, len(HANDLERS), state, show(1), show(""), cached.cache_info().hits]

            main()
        """,
        ["task", [["outer", 55], "fib", 1, "open", "int", "any", 0]],
    ),
    "a factory's variables": (
        """
        import functools
        from dataclasses import dataclass

        def make(table, size):
            import textwrap

            @dataclass
            class Row:
                name: str = table.upper()

                def again(self):
                    return Row(self.name + table)

            @functools.lru_cache(maxsize=size)
            def wrapped(text):
                return textwrap.wrap(text, 3)

            with DAG(table):
                @task.warmfleet(worker_pool="p", task_id="main" if table == "a" else table)
                def load(depth=1):
                    return load(0) if depth else [Row().again().name, wrapped("ab cd"), wrapped.cache_info().maxsize]

                load.expand(depth=[1])

        for name, size in (("a", 5), ("b", 6)):
            make(name, size)
        """,
        ["Aa", ["ab", "cd"], 5],
    ),
    "registries, and classes that changed after their definition": (
        """
        import enum, os

        STEPS = {}

        def step(cls):
            assert cls.__name__ not in STEPS
            STEPS[cls.__name__] = cls
            return cls

        class Stage(enum.Enum):
            CURRENT = os.environ["ONLY_IN_AIRFLOW"]

        class Base:
            names = []
            total = 0

            def __init_subclass__(cls):
                Base.names.append(cls.__name__)
                Base.total += 1

            def stage(self, name=os.getenv("ONLY_IN_AIRFLOW")):
                return name

        @step
        class Read(Base): ...

        @step
        class Write(Base): ...

        class Unused(Base): ...

        def main():
            return [Write().stage(), list(STEPS), STEPS["Write"] is Write, Stage.CURRENT.value, Base.names, Base.total]
        """,
        ["test", ["Read", "Write"], True, "test", ["Read", "Write", "Unused"], 3],
    ),
    "a class that also builds the DAG": (
        """
        from airflow.sdk.exceptions import AirflowException, AirflowFailException

        class Pipeline:
            def __init__(self, table):
                self.table = table

            def __check(self):
                raise AirflowFailException(self.table)

            def build(self):
                with DAG("d"):
                    @task.warmfleet(worker_pool="p")
                    def main():
                        try:
                            self.__check()
                        except AirflowException as error:
                            return str(error)

                    main()

        Pipeline("orders").build()
        """,
        "orders",
    ),
    "a decorator in a loop": (
        """
        import functools

        with DAG("d"):
            for name, size in (("main", 5), ("other", 6)):
                @task.warmfleet(worker_pool="p", task_id=name)
                @functools.lru_cache(maxsize=size)
                def load():
                    return load.cache_info().maxsize

                load()
        """,
        5,
    ),
    "optional imports are decided on the worker": (
        """
        import sys
        from typing import TYPE_CHECKING

        yaml = None
        try:
            import yaml
            HAS_YAML = True
        except ImportError:
            HAS_YAML = False
        if sys.version_info >= (3, 10):
            from json import loads
        else:
            from ast import literal_eval as loads
        if TYPE_CHECKING:
            import nothing
        import pandas as pd

        def main(a: pd.DataFrame | None = None, b: "nothing.Thing" = None):
            return [yaml, HAS_YAML, loads("1")]
        """,
        [None, False, 1],
    ),
    "other objects are made again": (
        """
        import argparse, operator, textwrap

        WIDTH = 4
        with DAG("d"):
            wrapper = textwrap.TextWrapper(width=WIDTH)
            wrapper.initial_indent = ">"
            parser = argparse.ArgumentParser()
            for flag in ("--a", "--b"):
                parser.add_argument(flag)
            TOOLS = {"wrap": wrapper}

            @task.warmfleet(worker_pool="p")
            def main(pick=operator.itemgetter(0)):
                tool = TOOLS["wrap"]
                return [tool.wrap("ab cd"), tool is wrapper, parser.parse_args(["--b=1"]).b, pick("x")]

            main()
        """,
        [[">ab", "cd"], True, "1", "x"],
    ),
}


@pytest.fixture(autouse=True)
def _airflows_environment(worker, monkeypatch):
    monkeypatch.setenv("ONLY_IN_AIRFLOW", "test")
    monkeypatch.setenv("AIRFLOW_VAR_REGION", "north")


@pytest.mark.parametrize("python", [None, OLDEST_PYTHON] if OLDEST_PYTHON else [None], ids=lambda path: bool(path))
@pytest.mark.parametrize("case", CASES)
def test_ordinary_python_gives_the_same_result_on_a_worker(bundle, case, python):
    source, expected = CASES[case]

    assert bundle.dag(source).result(python=python) == expected


@pytest.mark.parametrize("future", ["", "from __future__ import annotations\n"])
def test_pydantic_tenacity_and_pandas_work(bundle, future):
    source = """
        import datetime, os
        import pandas as pd
        from airflow.sdk import Context
        from pydantic import BaseModel, Field, field_validator
        from tenacity import retry, stop_after_attempt

        TRIES = 3
        RATES = pd.DataFrame({"rate": [1, 2]})
        RATES["double"] = RATES.rate * 2
        calls = []

        class Item(BaseModel):
            day: datetime.date
            stage: str = Field(default=os.environ["ONLY_IN_AIRFLOW"], min_length=1)

            def ordered(self):
                return Order(items=[self])

        class Order(BaseModel):
            items: list[Item]
            parent: "Order | None" = None

            @field_validator("items")
            @classmethod
            def repeated(cls, items):
                return items * TRIES

        FIRST = Item(day="2030-01-02")

        with DAG("d"):
            @task.warmfleet(worker_pool="p")
            @retry(stop=stop_after_attempt(TRIES), reraise=True)
            def main(unused: Context = None):
                calls.append(1)
                assert len(calls) == TRIES
                order = FIRST.ordered()
                return [len(order.items), Item(day=FIRST.day).stage, FIRST.model_dump_json(), int(RATES.double.sum())]

            main()
    """

    result = bundle.dag(source, header=future + HEADER).result(python=sys.executable)

    assert result == [3, "test", '{"day":"2030-01-02","stage":"test"}', 6]


def test_nothing_else_of_the_file_travels(bundle):
    bundle.dag("""
        import smtplib
        UNUSED = "not for the worker"
        USED = 1; BESIDE = "nor this"

        def unused_helper(): ...

        def main():
            return USED
    """)

    sent = bundle.arguments()["function"].model_dump_json()

    assert not [word for word in ("smtplib", "not for", "nor this", "unused_helper", "DAG") if word in sent]


def test_a_call_cannot_spoil_the_next_and_shares_its_classes_with_the_loader(bundle):
    bundle.dag("""
        import enum, functools, os, uuid
        SEEN, COUNT = [], 0

        class Mode(enum.Enum):
            FAST = 1

        class Model:
            def __init__(self, mode):
                self.mode, self.token = mode, uuid.uuid4().hex

        with DAG("d"):
            @task.warmfleet(worker_pool="p", warm={"model": functools.partial(Model, Mode.FAST)})
            def main(model, earlier=[]):
                global COUNT
                COUNT += 1
                SEEN.append(1)
                earlier.append(1)
                return [COUNT, SEEN, earlier, isinstance(model, Model), model.mode is Mode.FAST, model.token]

            main()
    """)

    first = bundle.result()

    assert first[:5] == [1, [1], [1], True, True]
    assert bundle.result() == first


@pytest.mark.parametrize("prelude", ["", "import os; vars(os).pop('memfd_create', None)"], ids=["usual", "conda"])
def test_a_spawned_process_can_run_a_helper(bundle, tmp_path, prelude):
    (tmp_path / "sitecustomize.py").write_text(prelude)
    python = tmp_path / "python"
    python.write_text(f'#!/bin/sh\nPYTHONPATH={tmp_path} exec {sys.executable} "$@"\n')
    python.chmod(0o755)
    bundle.dag("""
        import multiprocessing
        FACTOR = 3

        def scale(number):
            return number * FACTOR

        def main():
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                return pool.map_async(scale, [1, 2]).get(60)
    """)

    assert bundle.result(python=str(python)) == [3, 6]


def test_a_batch_takes_a_lambda_and_loaders_with_arguments(bundle):
    bundle.dag("""
        from functools import partial
        UNIT = "kg"

        def load(factor, *, offset):
            return factor + offset

        with DAG("d"):
            PoolBatchOperator(
                task_id="main", worker_pool="p", items=[1, 2], warm={"rate": partial(load, 9, offset=1)},
                function=lambda item, rate: f"{item * rate} {UNIT}",
            )
    """)

    assert [item.result for item in bundle.client.results(bundle.job())] == ["10 kg", "20 kg"]


@pytest.mark.skipif(sys.version_info < (3, 14), reason="annotations are evaluated at once before Python 3.14")
def test_an_annotation_may_name_what_is_not_defined_yet(bundle):
    bundle.dag("""
        import dataclasses, typing
        if typing.TYPE_CHECKING:
            from absent import Label

        @dataclasses.dataclass
        class Tree:
            parent: Tree | None
            label: Label

        def main():
            return Tree(Tree(None, "root"), "leaf").parent.label
    """)

    assert bundle.result() == "root"


@pytest.mark.skipif(sys.version_info < (3, 12), reason="type parameters came with Python 3.12")
def test_definitions_may_have_type_parameters(bundle):
    bundle.dag("""
        import dataclasses
        type Rows = list[int]
        START = 1

        class Base:
            def size(self):
                return 2

        @dataclasses.dataclass
        class Box[T](Base):
            content: T
            rows: Rows
            start: int = START

            def size(self):
                return super().size() + self.start

        def first[T](values: list[T], at=START) -> T:
            return values[at]

        def main():
            return first([0, Box("a", [])]).size(), str(Rows.__value__)
    """)

    assert bundle.result(python=sys.executable) == [3, "list[int]"]


def test_an_object_is_made_again_with_the_changes_to_its_items(bundle):
    bundle.dag("""
        import collections
        LAYERS = collections.ChainMap({"tables": []})
        LAYERS["tables"].append("orders")

        def main():
            return LAYERS["tables"]
    """)

    assert bundle.result() == ["orders"]
