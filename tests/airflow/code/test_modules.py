"""The modules of a DAG's bundle travel with the call."""

import re

import pytest

from warmfleet.model.errors import TooLargeError

SHOP = {
    "shop/__init__.py": "from .sales import total\n",
    "shop/sales.py": """
        from . import rates

        def total(amount):
            from shop.deep.inner import FEE
            return amount * rates.read() + FEE

        def scaler(factor):
            return lambda amount: total(amount) * factor
    """,
    "shop/rates.py": """
        from importlib import resources

        def read():
            return int((resources.files("shop") / "data/rate.txt").read_text())
    """,
    "shop/data/rate.txt": "2",
    "shop/deep/inner.py": "FEE = 1\n",
    "shop/unrelated.py": "",
    "unrelated.py": "",
}


def test_modules_packages_and_their_data_travel(bundle):
    files = {
        "queries.py": """
            from pathlib import Path

            def read(name):
                return (Path(__file__).parent / "sql" / f"{name}.sql").read_text()
        """,
        "sql/orders.sql": "select 1",
        "space/of/names.py": "NAME = 'namespace'\n",
        "steps/__init__.py": "",
        "steps/upper.py": "run = str.upper\n",
    }
    bundle.write(SHOP | files).dag("""
        import importlib
        import space.of.names
        from shop import sales, total

        triple = sales.scaler(3)

        def main(step="upper"):
            import queries
            run = importlib.import_module(f"steps.{step}").run
            return [total(5), triple(5), space.of.names.NAME, run(queries.read("orders"))]
    """)

    assert bundle.result() == [11, 33, "namespace", "SELECT 1"]


def test_a_module_that_imports_airflow_is_taken_apart(bundle):
    files = {
        "common/__init__.py": "",
        "common/text.py": "def shout(text):\n    return text.upper()\n",
        "common/settings.py": """
            from airflow.sdk import Variable
            TABLES = [Variable.get("table", default="orders")]
            def first():
                return TABLES[0]
        """,
        "common/factory.py": """
            from airflow.sdk import DAG, task
            from . import settings
            from .settings import TABLES

            def build(suffix):
                with DAG("d") as dag:
                    @task.warmfleet(worker_pool="p")
                    def main():
                        from .text import shout
                        return shout(settings.first() + suffix), TABLES is settings.TABLES

                    main()
                return dag
        """,
        "teams/etl.py": "from common.factory import build\ndag = build('!')\n",
    }

    assert bundle.write(files).result(name="teams/etl.py") == ["ORDERS!", True]


def test_a_function_and_a_loader_may_be_defined_in_a_module(bundle):
    module = """
        BONUS = 1

        class Model:
            factor = 10

        def score(item, model):
            return item * model.factor + BONUS if isinstance(model, Model) else None
    """
    bundle.write({"scoring.py": module}).dag("""
        import scoring
        with DAG("d"):
            warm = {"model": scoring.Model}
            PoolBatchOperator(task_id="main", worker_pool="p", items=[1, 2], function=scoring.score, warm=warm)
    """)

    assert [item.result for item in bundle.client.results(bundle.job())] == [11, 21]


def test_a_changed_module_takes_effect_and_only_a_loaders_own_loads_again(bundle):
    def model(version):
        return f"import uuid\nVERSION = {version}\nclass Model:\n    def __init__(self): self.id = uuid.uuid4().hex\n"

    bundle.write({"lib/__init__.py": "", "lib/model.py": model(1), "lib/rules.py": "RULE = 'a'\n"}).dag("""
        import os
        from lib import model, rules

        with DAG("d"):
            @task.warmfleet(worker_pool="p", warm={"loaded": model.Model})
            def main(loaded):
                assert isinstance(loaded, model.Model)
                return rules.RULE, model.VERSION, loaded.id, os.environ["WARMFLEET_REPLICA_ID"]

            main()
    """)
    _, _, loaded, worker = bundle.result()

    assert bundle.write({"lib/rules.py": "RULE = 'b'\n"}).result() == ["b", 1, loaded, worker]
    assert bundle.write({"lib/rules.py": "RULE = 'a'\n"}).result() == ["a", 1, loaded, worker]
    assert bundle.write({"lib/model.py": "# Moved.\n" + model(1)}).result() == ["a", 1, loaded, worker]
    _, version, loaded_again, same_worker = bundle.write({"lib/model.py": model(2)}).result()
    assert (version, same_worker) == (2, worker)
    assert loaded_again != loaded


SETTINGS = {"settings.py": "RATE = 1\nTABLES = {'sales': ['orders']}\ndef update(): ...\ndef rate(): return RATE\n"}


@pytest.mark.parametrize(
    ("change", "used"),
    [
        ("settings.RATE = 5", "settings.rate()"),
        ("settings.TABLES.update(more=[])", "settings.TABLES"),
        ("TABLES['more'] = []", "TABLES"),
        ("TABLES['sales'].append('refunds')", "TABLES"),
    ],
)
@pytest.mark.parametrize("place", ["{}\ndef build():\n", "def build():\n {}\n"], ids=["top", "factory"])
def test_a_change_that_the_dag_file_makes_to_a_module_is_refused_and_not_lost(bundle, change, used, place):
    source = f"import settings\nfrom settings import TABLES\n{place.format(change)}"
    source += f" with DAG('d'):\n  task.warmfleet(worker_pool='p')(main)()\ndef main(): return {used}\nbuild()\n"

    error = bundle.write(SETTINGS).dag(source).error()

    assert re.search(r"which is imported from settings and then changed, in line [56] of etl.py", error)


def test_a_module_is_used_as_it_is_unless_the_function_reads_what_was_changed(bundle):
    bundle.write(SETTINGS).dag("""
        import settings
        from settings import TABLES
        settings.update()
        TABLES["more"] = []
        MINE = {**TABLES}

        def main():
            return settings.rate(), list(MINE)
    """)

    assert bundle.result() == [1, ["sales", "more"]]


def test_a_module_keeps_its_globals_but_a_date_that_is_taken_from_it_is_airflows(bundle, monkeypatch):
    module = "import datetime, os\nSEEN = []\nTODAY = datetime.date(2030, 1, int(os.environ.get('DAY', 31)))\n"
    bundle.write({"stateful.py": module}).dag("""
        from stateful import SEEN, TODAY

        def main():
            SEEN.append(TODAY.day)
            return SEEN
    """)

    for day in "12":
        monkeypatch.setenv("DAY", day)
        seen = bundle.result()

    assert seen == [1, 2]


def test_an_unrelated_file_changes_nothing(bundle):
    before = bundle.write(SHOP).dag("from shop import total\ndef main(): return total(1)\n").arguments()

    after = bundle.write({"unrelated.py": "A = 1", "shop/unrelated.py": "B = 1", "notes.txt": "C"}).arguments()

    assert after == before
    assert bundle.write({"shop/data/rate.txt": "3"}).arguments() != before


@pytest.mark.parametrize("file", ["helpers/names.py", "helpers.py"])
def test_modules_of_one_name_do_not_mix(new_bundle, file):
    module = file.removesuffix(".py").replace("/", ".")
    source = f"import os\ndef main():\n    from {module} import NAME\n    return NAME, os.getpid()\n"
    one, two = (new_bundle(name).write({file: f"NAME = {name!r}"}).dag(source) for name in ("one", "two"))
    without = new_bundle("without").dag(source)

    results = [each.result() for each in (one, two, one, two)]

    assert [name for name, _ in results] == ["one", "two", "one", "two"]
    assert len({pid for _, pid in results}) == 1
    assert "No module named 'helpers'" in without.job().reason


def test_the_workdir_comes_first_only_for_a_function_that_stands_alone(bundle, tmp_path):
    (tmp_path / "workdir").mkdir()
    (tmp_path / "workdir/helpers.py").write_text("def name(): return 'workdir'")
    bundle.write({"helpers.py": "def name(): return 'bundle'"})
    spec = {"workdir": str(tmp_path / "workdir")}
    alone, importing = "def main():\n import helpers\n return helpers.name()", "from helpers import name as main"

    results = [
        bundle.dag(source).result(spec=spec) for source in (alone, "import helpers\nmain = lambda: helpers.name()")
    ]

    assert results == ["workdir", "bundle"]
    assert bundle.dag(alone).result(spec=spec) == "workdir"
    assert bundle.dag(importing).result(spec=spec) == "bundle"


def test_a_package_that_is_too_large_is_refused(bundle):
    bundle.write(SHOP)
    with (bundle.folder / "shop/data/weights.bin").open("wb") as file:
        file.truncate(65 * 1024**2)

    with pytest.raises(TooLargeError, match=r"limit is 64 MiB. The largest is .*weights.bin"):
        bundle.dag("from shop import total\ndef main(): return total(1)").arguments()
