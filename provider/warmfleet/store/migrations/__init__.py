"""Bring a database to this release's schema."""

from pathlib import Path

from sqlalchemy import Connection, inspect, text

from warmfleet.model.errors import InvalidInputError
from warmfleet.version import __version__

VERSION_TABLE = "warmfleet_schema"
# Oldest first. Named here so that an ordinary start does not have to load Alembic.
REVISIONS = ("0001", "0002")


def stored_revision(connection: Connection) -> str | None:
    """Return the revision of the database's schema, and refuse one that a newer release has written."""
    if not inspect(connection).has_table(VERSION_TABLE):
        return None
    revision: str | None = connection.scalar(text(f"SELECT version_num FROM {VERSION_TABLE}"))
    if revision is not None and revision not in REVISIONS:
        raise InvalidInputError(
            f"The database was written by a newer release of Warmfleet (schema {revision}) than this one "
            f"({__version__}), and was left as it is. Upgrade with `pip install -U airflow-provider-warmfleet`."
        )
    return revision


def migrate(connection: Connection) -> None:
    """Bring the schema up to date, within the caller's transaction."""
    if stored_revision(connection) == REVISIONS[-1]:
        return
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
    command.upgrade(config, "head")
