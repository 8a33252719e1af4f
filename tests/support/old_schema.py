"""Takes a stopped server's database back to an earlier version of the schema."""

import contextlib
import sqlite3

from support.service import ROOT


def downgrade(service, version):
    """Keeps the rows and columns that the first `version` migrations make room for."""
    path, older = service.data / "lockstep.db", service.data / "older.db"
    with contextlib.closing(sqlite3.connect(older)) as database:
        for migration in sorted((ROOT / "migrations").glob("*.sql"))[:version]:
            database.executescript(migration.read_text())
        database.execute(f"PRAGMA user_version = {version}")
        database.execute("ATTACH ? AS newer", [str(path)])
        tables = database.execute(
            "SELECT name FROM main.sqlite_schema WHERE type = 'table' AND name NOT LIKE 'sqlite%'"
        )
        for [table] in tables.fetchall():
            columns = ", ".join(column[1] for column in database.execute(f"PRAGMA main.table_info({table})"))
            database.execute(f"INSERT INTO main.{table} SELECT {columns} FROM newer.{table}")
        database.commit()
    older.replace(path)
