"""Makes the database that dags/nightly_etl.py reads, with made-up orders."""

import contextlib
import random
import runpy
import sqlite3
from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta, timezone
from pathlib import Path

PRODUCTS = [("tea", "drinks", 250), ("coffee", "drinks", 320), ("scone", "cakes", 280), ("soup", "meals", 650)]
Order = tuple[int, str, str, int, str]


def create_shop(path: Path, orders: Iterable[Order]) -> dict[str, str]:
    """Write the database afresh, and return the fields of a connection to it."""
    schema = runpy.run_path(str(Path(__file__).parents[1] / "dags/shop/database.py"))["SCHEMA"]
    path.unlink(missing_ok=True)
    with contextlib.closing(sqlite3.connect(path)) as database, database:
        database.executescript(schema)
        database.executemany("insert into products values (?, ?, ?)", PRODUCTS)
        database.executemany("insert into orders values (?, ?, ?, ?, ?)", orders)
    return {"conn_type": "sqlite", "host": str(path)}


def last_weeks_orders() -> Iterator[Order]:
    now = datetime.now(timezone.utc)
    for number in range(5000):
        placed_at = now - timedelta(days=random.uniform(0, 8))
        status = "paid" if random.random() < 0.95 else "cancelled"
        yield number, placed_at.isoformat(timespec="seconds"), random.choice(PRODUCTS)[0], random.randint(1, 4), status
