"""Runs inside a lab guest: `guest_workload.py ROUNDS NAME=FOLDER...` times each job in each folder, taking turns."""

import compileall
import json
import os
import random
import shutil
import sqlite3
import sys
import sysconfig
import time
from pathlib import Path

PACKAGES = ["email", "json", "logging", "http", "xml"]
ROWS = 20_000
TRANSACTIONS = 200


def empty_caches() -> None:
    os.sync()
    Path("/proc/sys/vm/drop_caches").write_text("3")


def prepare(folder: Path) -> None:
    for package in PACKAGES:
        source = Path(sysconfig.get_path("stdlib")) / package
        shutil.copytree(source, folder / "source" / package, ignore=shutil.ignore_patterns("__pycache__"))
    with sqlite3.connect(folder / "accounts.db") as database:
        database.execute("pragma journal_mode = wal")
        database.execute("create table accounts (id integer primary key, balance integer, note blob)")
        database.executemany("insert into accounts values (?, 0, randomblob(400))", ((row,) for row in range(ROWS)))
    database.close()


def compile_sources(folder: Path) -> None:
    if not compileall.compile_dir(folder / "source", force=True, quiet=1):
        sys.exit("the sources did not compile")


def run_database(folder: Path) -> None:
    """Each transaction reads ten rows, changes two, and is synced."""
    rows, database = random.Random(1), sqlite3.connect(folder / "accounts.db")
    database.execute("pragma synchronous = full")
    for _ in range(TRANSACTIONS):
        with database:
            chosen = [(rows.randrange(ROWS),) for _ in range(10)]
            for row in chosen:
                database.execute("select * from accounts where id = ?", row).fetchone()
            database.executemany("update accounts set balance = balance + 1 where id = ?", chosen[:2])
    database.close()


def main() -> None:
    folders = [(name, Path(folder)) for name, folder in (argument.split("=") for argument in sys.argv[2:])]
    for _, folder in folders:
        prepare(folder)
    times: dict[str, dict[str, list[float]]] = {}
    for turn in range(int(sys.argv[1])):
        for job, run in [("compile", compile_sources), ("database", run_database)]:
            for name, folder in folders[:: -1 if turn % 2 else 1]:
                empty_caches()
                began = time.monotonic()
                run(folder)
                os.sync()
                times.setdefault(job, {}).setdefault(name, []).append(time.monotonic() - began)
    json.dump(times, sys.stdout)


if __name__ == "__main__":
    main()
