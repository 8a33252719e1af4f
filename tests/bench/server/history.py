"""Fills a stopped server's database with copies of real rows, which is far quicker than training for them."""

import contextlib
import sqlite3

COUNTING = "WITH RECURSIVE counter(n) AS (SELECT :first UNION ALL SELECT n + 1 FROM counter WHERE n < :last)"
OLD_JOBS = 80  # the copies that get the metadata age=old


def copy_row(database, table, where, changes, **values):
    """One copy for each n from `first` to `last`. `changes` maps columns to expressions."""
    columns = [column[1] for column in database.execute(f"PRAGMA table_info({table})")]
    chosen = ", ".join(changes.get(column, column) for column in columns)
    source = f"(SELECT * FROM {table} WHERE {where} LIMIT 1)"
    database.execute(f"{COUNTING} INSERT INTO {table} SELECT {chosen} FROM {source}, counter", values)


def grow(path, job_id, jobs, steps):
    """Brings the database to that many jobs, and the given job to that many steps."""
    with contextlib.closing(sqlite3.connect(path)) as database, database:

        def one(sql):
            return database.execute(sql, {"id": job_id}).fetchone()[0]

        job = one("SELECT number FROM jobs WHERE id = :id")
        span = {"first": one("SELECT max(number) + 1 FROM jobs"), "last": jobs}
        id = "printf('job-%012x', n)"
        changes = {"number": "n", "id": id, "status": f"json_set(status, '$.id', {id})"}
        copy_row(database, "jobs", f"number = {job}", changes, **span)
        copy_row(database, "specs", f"job = {job}", {"job": "n"}, **span)
        age = f"iif(n <= {OLD_JOBS}, 'old', 'new')"
        database.execute(f"{COUNTING} INSERT INTO metadata (key, value, job) SELECT 'age', {age}, n FROM counter", span)
        database.execute(f"{COUNTING} INSERT INTO metadata SELECT iif(n % 2, 'odd', 'even'), '1', n FROM counter", span)

        metrics = f"job = {job} AND kind = 1"
        last_step = one(f"SELECT max(step) FROM records WHERE {metrics}")
        last_id = one(f"SELECT max(id) FROM records WHERE job = {job}")
        id = f"n + {last_id - last_step}"
        changes = {"id": id, "step": "n", "json": f"json_set(json, '$.id', {id}, '$.step', n)"}
        copy_row(database, "records", metrics, changes, first=last_step + 1, last=steps)
