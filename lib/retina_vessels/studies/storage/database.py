"""A SQLite file that is migrated when it is old, and rebuilt when it is lost or damaged."""

import contextlib
import errno
import logging
import sqlite3
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from retina_vessels.studies.storage.directory import StudyDirectory
from retina_vessels.studies.storage.migrations import INDEX_MIGRATIONS

logger = logging.getLogger(__name__)
T = TypeVar("T")

SCHEMA_VERSION = 4
BUSY_TIMEOUT_SECONDS = 30
_CORRUPTION_CODES = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CANTOPEN)

# SQL, and one sequence of parameters for each time that it is executed.
Statement = tuple[str, Iterable[Sequence[Any]]]


class Database(ABC):
    """A study's index.sqlite, with one connection per thread.

    Args:
        directory: the study.
        schema: the SQL script that creates the tables.
    """

    def __init__(self, directory: StudyDirectory, schema: str) -> None:
        self._directory, self._schema = directory, schema
        self._path = directory.internal_directory / "index.sqlite"
        self._local = threading.local()
        with directory.locked():
            self._migrate()
            if not self._is_intact():
                self._create_tables()

    def fetch_rows(self, sql: str, *parameters: Any) -> list[Any]:
        """Execute one statement and return its rows."""
        return self._run_with_rebuild(
            lambda connection: connection.execute(sql, parameters).fetchall()
        )

    def execute_transaction(self, *statements: Statement) -> None:
        """Execute all of `statements`, or none."""

        def execute_statements(connection: sqlite3.Connection) -> None:
            with connection:
                connection.execute("BEGIN IMMEDIATE")
                for sql, rows in statements:
                    connection.executemany(sql, rows)

        self._run_with_rebuild(execute_statements)

    @abstractmethod
    def _populate_tables(self) -> None:
        """Fill the empty tables from the study's files."""

    def _run_with_rebuild(self, operation: Callable[[sqlite3.Connection], T]) -> T:
        has_invalid_text = False
        try:
            return operation(self._get_connection())
        except FileNotFoundError:
            pass
        except sqlite3.DatabaseError as error:
            # Text that is not UTF-8 passes SQLite's integrity check, and fails without a code.
            code = getattr(error, "sqlite_errorcode", 0) & 0xFF
            has_invalid_text = not code and isinstance(error, sqlite3.OperationalError)
            if code == sqlite3.SQLITE_FULL:
                raise OSError(errno.ENOSPC, "No space left on device") from error
            if not has_invalid_text and code not in _CORRUPTION_CODES and self._is_intact():
                raise OSError(errno.EIO, f"a query of the index failed: {error}") from error
        with self._directory.locked():
            if has_invalid_text or not self._is_intact():
                logger.warning("the study's index was lost or damaged, and is being rebuilt")
                self._create_tables()
                self._populate_tables()
            return operation(self._get_connection())

    def _get_connection(self) -> sqlite3.Connection:
        """Return this thread's connection, reopened if the file was replaced."""
        inode = self._path.stat().st_ino
        if getattr(self._local, "inode", None) != inode:
            self._local.connection, self._local.inode = self._open_connection(), inode
        return self._local.connection

    def _open_connection(self) -> sqlite3.Connection:
        connection = sqlite3.connect(self._path, timeout=BUSY_TIMEOUT_SECONDS, isolation_level=None)
        connection.execute("PRAGMA synchronous = NORMAL")
        return connection

    def _migrate(self) -> None:
        # An index that cannot be migrated fails the integrity check, and is rebuilt.
        with contextlib.suppress(sqlite3.DatabaseError, FileNotFoundError):
            connection = self._get_connection()
            while (version := _read_version(connection)) in INDEX_MIGRATIONS:
                _apply_script(connection, INDEX_MIGRATIONS[version], version + 1)

    def _is_intact(self) -> bool:
        self._local.__dict__.clear()
        try:
            connection = self._get_connection()
            return (
                _read_version(connection) == SCHEMA_VERSION
                and connection.execute("PRAGMA integrity_check").fetchone()[0] == "ok"
            )
        except (sqlite3.DatabaseError, FileNotFoundError):
            return False

    def _create_tables(self) -> None:
        self._local.__dict__.clear()
        for suffix in ("", "-wal", "-shm"):
            self._path.with_name(self._path.name + suffix).unlink(missing_ok=True)
        with contextlib.closing(self._open_connection()) as connection:
            connection.execute("PRAGMA journal_mode = WAL")
            _apply_script(connection, self._schema, SCHEMA_VERSION)


def _read_version(connection: sqlite3.Connection) -> int:
    return connection.execute("PRAGMA user_version").fetchone()[0]


def _apply_script(connection: sqlite3.Connection, script: str, version: int) -> None:
    with connection:
        connection.executescript(f"BEGIN; {script} PRAGMA user_version = {version}; COMMIT;")
