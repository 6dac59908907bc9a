"""The index of one folder: a SQLite file that holds what was seen, its passages and their vectors."""

import contextlib
import fcntl
import os
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from recall import vectors
from recall.documents import Entry

# The codes have a table of their own, so that reading them all reads few pages.
TABLES = """
    pragma page_size = 16384;
    begin;
    create table facts (name text primary key, value);
    create table entries (path text primary key, is_folder integer, size integer, modified integer);
    create index entries_by_time on entries (is_folder, modified);
    create table passages (id integer primary key, path text, line integer, text text, vector blob);
    create index passages_by_path on passages (path);
    create table codes (id integer primary key, code blob);
    pragma user_version = 1;
    commit;
"""


class Passage(NamedTuple):
    line: int
    text: str
    vector: Sequence[float]


class Hit(NamedTuple):
    score: float
    document: Entry
    line: int
    text: str


class Damaged(Exception):
    """The file was not a sound database, and has been removed."""


@contextlib.contextmanager
def opened(path: str) -> Iterator["Index"]:
    """Waits for any other search of the same folder. Changes that were not committed are dropped at the end."""
    with open(f"{path}.lock", "ab") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        try:
            with contextlib.closing(sqlite3.connect(f"file:{path}?nolock=1", uri=True)) as database:
                if database.execute("pragma user_version").fetchone()[0] == 0:
                    database.executescript(TABLES)
                yield Index(database)
        except sqlite3.DatabaseError as error:
            if getattr(error, "sqlite_errorcode", 0) & 0xFF not in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
                raise
            os.remove(path)
            raise Damaged from error


class Index:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._sql = database.execute
        self.commit = database.commit

    def fact(self, name: str) -> Any:
        row = self._sql("select value from facts where name = ?", [name]).fetchone()
        return row[0] if row else None

    def set_fact(self, name: str, value: bytes | str | float) -> None:
        self._sql("insert or replace into facts values (?, ?)", [name, value])

    def clear(self) -> None:
        for table in ("facts", "entries", "passages", "codes"):
            self._sql(f"delete from {table}")

    def entries(self) -> dict[str, Entry]:
        return {row[0]: Entry(*row) for row in self._sql("select * from entries")}

    def latest(self, count: int) -> list[Entry]:
        """That many of the documents that changed last, and as many folders."""
        query = "select * from entries where is_folder = ? order by modified desc limit ?"
        return [Entry(*row) for is_folder in (True, False) for row in self._sql(query, [is_folder, count])]

    def vectors_of(self, path: str) -> dict[str, bytes]:
        """By the passage's text."""
        return dict(self._sql("select text, vector from passages where path = ?", [path]))

    def remove(self, path: str) -> None:
        self._sql("delete from codes where id in (select id from passages where path = ?)", [path])
        self._sql("delete from passages where path = ?", [path])
        self._sql("delete from entries where path = ?", [path])

    def put(self, entry: Entry, passages: Iterable[Passage]) -> None:
        self.remove(entry.path)
        self._sql("insert into entries values (?, ?, ?, ?)", entry)
        for line, text, vector in passages:
            row = [entry.path, line, text, vectors.pack(vector)]
            key = self._sql("insert into passages values (null, ?, ?, ?, ?)", row).lastrowid
            self._sql("insert into codes values (?, ?)", [key, vectors.code(vector)])

    def nearest(self, query: Sequence[float], count: int) -> list[Hit]:
        # Making a row of Python objects for each code would take longer than comparing them.
        ids, codes = self._sql("select group_concat(id), cast(group_concat(code, '') as blob) from codes").fetchone()
        if ids is None:
            return []
        listed = ids.split(",")
        keys = ",".join(listed[place] for place in vectors.shortlist(query, codes))
        rows = self._sql(
            f"select vector, line, text, entries.* from passages join entries using (path) where id in ({keys})"
        )
        hits = [
            Hit(vectors.similarity(query, vector), Entry(*entry), line, text) for vector, line, text, *entry in rows
        ]
        return sorted(hits, key=lambda hit: -hit.score)[:count]
