"""A journal in a schema of a PostgreSQL database.

Each call is one message that holds a whole transaction, and nothing is kept in a session. So a
pooler may stand between, and a call whose connection breaks is simply sent again.

A run's owner holds a lease, which a thread renews, and each of its writes checks the lease's token.
Only the server's clock says whether a lease has run out.
"""

from __future__ import annotations

import atexit
import itertools
import math
import os
import secrets
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Any

import psycopg
from psycopg.adapt import Transformer
from psycopg.conninfo import conninfo_to_dict
from psycopg.errors import error_from_result
from psycopg.pq import ExecStatus, TransactionStatus

from dagflow._errors import JournalError
from dagflow._formats import tables
from dagflow._journal.address import Url, unreadable
from dagflow._journal.database import (
    VERSION,
    Claim,
    Database,
    Duplicate,
    Lost,
    Rows,
    Statement,
    Unreachable,
    damaged,
    insert,
    marks,
    too_new,
)

# A process's connections to one PostgreSQL server.
#
# `psycopg_pool` would connect in the background. A wrong password then shows only as a timeout, and
# its growing pauses go on after a server has come back, while leases run out.

Connection = psycopg.Connection[Any]
_MOST_CONNECTIONS = 8
# Unless the URL says otherwise. They notice within seconds a server that has silently gone.
_DEFAULTS = {
    "fallback_application_name": "dagflow",
    "connect_timeout": 5,
    "keepalives_idle": 5,
    "keepalives_interval": 2,
    "keepalives_count": 3,
    "tcp_user_timeout": 15_000,
}


class Pool:
    @classmethod
    def of(cls, url: str) -> Pool:
        """It lasts as long as the process, so that a short run need not connect."""
        key = (os.getpid(), url)
        return _pools.get(key) or _pools.setdefault(key, cls(url))

    def __init__(self, url: str) -> None:
        given = None
        with suppress(psycopg.Error, ValueError):  # These quote the URL.
            given = conninfo_to_dict(url)
        if given is None:
            raise unreadable()
        self._options: dict[str, Any] = {**_DEFAULTS, **given, "client_encoding": "utf8"}
        self._idle: deque[Connection] = deque()
        self._room = threading.Semaphore(_MOST_CONNECTIONS)
        self.has_connected = False

    @contextmanager
    def connection(self, *, urgent: bool = False) -> Iterator[Connection]:
        """An `urgent` caller never waits for others."""
        with threading.Lock() if urgent else self._room:
            try:
                connection = self._idle.pop()
            except IndexError:
                connection = psycopg.connect(
                    autocommit=True, prepare_threshold=None, **self._options
                )
                self.has_connected = True
            try:
                yield connection
            finally:
                if connection.pgconn.transaction_status == TransactionStatus.IDLE:
                    self._idle.append(connection)
                else:
                    connection.close()

    def close_idle(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop().close()


_pools: dict[tuple[int, str], Pool] = {}


@atexit.register
def _close_all() -> None:
    for (pid, _), pool in _pools.items():
        if pid == os.getpid():  # A forked child must leave its parent's connections open.
            pool.close_idle()


_PATIENCE = 60.0  # Seconds to wait for a server that has gone away.
_RENEWALS = 5  # In the length of one lease.
_LONGEST_MESSAGE = 1_000_000_000
# By SQLSTATE: the connection failed or is one too many; the server is stopping or starting, or
# has become a standby; a deadlock; a timeout of a statement, a lock or a transaction.
_PASSING = ("08", "53300", "57P", "25006", "40", "57014", "55P03", "25P03", "25P04")
# A server that restarts gives every owner a whole lease in which to come back.
_IS_LIVE = """
    greatest(leases.renewed, pg_postmaster_start_time()) + leases.seconds * interval '1 second'
    > clock_timestamp()
"""
_RENEW = "UPDATE leases SET renewed = DEFAULT WHERE token IN {} RETURNING token"
_TAKE_OVER = f"""
    (id) DO UPDATE SET token = excluded.token, seconds = excluded.seconds, renewed = DEFAULT
    WHERE leases.token = excluded.token OR NOT {_IS_LIVE} RETURNING id
"""


_Execute = Callable[[Connection, bytes], list[Rows]]


def _rows_of(connection: Connection, message: bytes) -> list[Rows]:
    cursor, results = connection.execute(message), []
    cursor.nextset()  # Past the preamble.
    while cursor.nextset():
        results.append([] if cursor.rownumber is None else cursor.fetchall())
    return results


def _no_rows(connection: Connection, message: bytes) -> list[Rows]:
    """One call into libpq, which saves much of a small commit's time, but ignores Ctrl-C."""
    result = connection.pgconn.exec_(message)
    if result.status != ExecStatus.FATAL_ERROR:
        return []
    if connection.broken:
        raise psycopg.OperationalError(result.get_error_message())
    raise error_from_result(result)


class Postgres(Database):
    is_server = True

    def __init__(self, url: Url) -> None:
        self.name, self._schema, self._lease = url.shown, url.schema, url.lease
        self._pool = Pool.of(url.for_libpq)
        self._preamble = (
            f'SET TRANSACTION ISOLATION LEVEL READ COMMITTED;SET LOCAL search_path = "{url.schema}"'
        ).encode()
        self._is_ready = False
        self._claims: set[Claim] = set()
        self._claims_lock = threading.Lock()
        self._is_renewing = False

    # The tables

    def exists(self) -> bool:
        return self._is_ready or bool(self._version())

    def _version(self) -> int:
        if self._is_ready:
            return VERSION
        if not self._ask("SELECT to_regclass('dagflow_versions') IS NOT NULL")[0][0]:
            return 0
        version = int(self._ask("SELECT coalesce(max(version), 0) FROM dagflow_versions")[0][0])
        if version > VERSION:
            raise too_new(self.name, version)
        self._is_ready = version == VERSION
        return version

    def held(self, *, create: bool = False) -> AbstractContextManager[object]:
        self._prepare(create=create, write=create)
        return nullcontext()

    def _prepare(self, *, create: bool = False, write: bool = False) -> None:
        if (version := self._version()) == VERSION or (version and not write):
            return
        if not (version or create):
            raise JournalError(f"there is no journal at {self.name}; check the database's name")
        first = self.one_at_a_time("migrate")
        # Even with IF NOT EXISTS, this needs a right that a user who was given a schema may lack.
        if self._ask("SELECT current_schema() IS NULL")[0][0]:
            first.append((f'CREATE SCHEMA IF NOT EXISTS "{self._schema}"', ()))
        first.append(("CREATE TABLE IF NOT EXISTS dagflow_versions (version int PRIMARY KEY)", ()))
        for step, script in tables.POSTGRES.items():
            if step > version:
                with suppress(Duplicate):  # Another process was first.
                    self._send([*first, *insert("dagflow_versions", [(step,)]), (script, ())])
        if self._version() != VERSION:
            raise damaged(self.name, "its tables could not be made")

    def compact(self) -> None:
        """The server's autovacuum does this."""

    # Reading and writing

    def query(self, sql: str, *parameters: object, patient: bool = True) -> Rows:
        self._prepare()
        return self._send([(sql, parameters)], math.inf if patient else 0)[0]

    def write(self, statements: Sequence[Statement], *claims: Claim) -> list[Rows]:
        self._prepare(write=True)
        return self._fenced(statements, claims, _rows_of)[len(claims) :]

    def commit(self, statements: Sequence[Statement], *claims: Claim) -> None:
        self._fenced(statements, claims, _no_rows)

    def _fenced(
        self, statements: Sequence[Statement], claims: Sequence[Claim], execute: _Execute
    ) -> list[Rows]:
        fences: list[Statement] = [("SELECT fence(?)", (claim.token,)) for claim in claims]
        try:
            return self._send([*fences, *statements], execute=execute)
        except Lost:
            raise self._lost(claims[0]) from None

    @contextmanager
    def transaction(self) -> Iterator[Callable[[Sequence[Statement]], list[Rows]]]:
        """For a write that is too large for one message. It is never sent again."""
        try:
            with self._pool.connection() as connection, connection.transaction():
                yield lambda statements: _rows_of(connection, self._message(connection, statements))
        except psycopg.Error as error:
            raise self._explained(error) from None

    def one_at_a_time(self, name: str) -> list[Statement]:
        lock = "SELECT pg_advisory_xact_lock(hashtextextended(?, 0))"
        return [(lock, (f"dagflow {self._schema} {name}",))]

    def _ask(self, sql: str) -> Rows:
        return self._send([(sql, ())])[0]

    def _send(
        self,
        statements: Sequence[Statement],
        patience: float = math.inf,
        *,
        urgent: bool = False,
        execute: _Execute = _rows_of,
    ) -> list[Rows]:
        failed_at = 0.0
        for tries in itertools.count():
            try:
                with self._pool.connection(urgent=urgent) as connection:
                    return execute(connection, self._message(connection, statements))
            except psycopg.Error as error:
                failure = self._explained(error)
            if not (isinstance(failure, Unreachable) and self._pool.has_connected):
                break
            self._pool.close_idle()  # They have most likely broken too.
            failed_at = failed_at or time.monotonic()
            if tries and time.monotonic() - failed_at >= min(patience, _PATIENCE):
                break
            time.sleep(min(0.05 * tries, 0.5))
        raise failure

    def _message(self, connection: Connection, statements: Sequence[Statement]) -> bytes:
        # The server binds parameters only for a lone statement, so psycopg quotes them here.
        quoted, parts = Transformer(connection).as_literal, [self._preamble]
        for sql, parameters in statements:
            first, *rest = sql.encode().split(b"?")
            parts += (b";", first)
            for value, text in zip(parameters, rest, strict=True):
                parts += (b"NULL" if value is None else quoted(value), text)
        if sum(map(len, parts)) > _LONGEST_MESSAGE:
            raise JournalError(
                f"the journal {self.name} cannot take over 500 MB at once; write a large value to "
                "a file, and return the path"
            )
        return b"".join(parts)

    def _explained(self, error: psycopg.Error) -> JournalError:
        state = error.sqlstate or ""
        # Not the server's whole message, which quotes the statement with its values.
        cause = error.diag.message_primary or " ".join(str(error).split())
        if state.startswith(_PASSING) or (
            not state and isinstance(error, psycopg.OperationalError)
        ):
            return Unreachable(
                f"cannot reach the journal {self.name} ({cause}); check the server, the URL and "
                "the password, which PGPASSWORD can give. Recorded work is kept"
            )
        if state == "DF001":
            return Lost(cause)
        if state in ("42P01", "42703", "XX001", "XX002"):
            return damaged(self.name, cause)
        fix = {
            "53100": "free some space on the server and resume, as recorded work is kept",
            "42501": f"let its user create the schema {self._schema}, or make that user its owner",
            "42P07": "those tables are another program's, so choose a new schema with ?schema=NAME",
        }.get(state, "see the server's log")
        kind = Duplicate if state == "23505" else JournalError
        return kind(f"cannot use the journal {self.name} ({cause}); {fix}")

    # Leases

    def claim(self, ids: Sequence[str]) -> list[Claim]:
        wanted = {id: Claim(id, secrets.randbits(63)) for id in sorted(ids)}
        rows = [(id, claim.token, self._lease) for id, claim in wanted.items()]
        taken = self.write(insert("leases (id, token, seconds)", rows, _TAKE_OVER))
        claims = [wanted[id] for found in taken for (id,) in found]
        with self._claims_lock:
            self._claims.update(claims)
            if claims and not self._is_renewing:
                self._is_renewing = True
                threading.Thread(target=self._renew, name="dagflow-leases", daemon=True).start()
        return claims

    def release(self, claims: Sequence[Claim], *, deleted: bool = False) -> None:
        with self._claims_lock:
            self._claims.difference_update(claims)
        if tokens := [claim.token for claim in claims]:
            with suppress(JournalError):  # Then they run out by themselves.
                self._send([(f"DELETE FROM leases WHERE token IN {marks(tokens)}", tokens)], 2)

    def owned(self, ids: Sequence[str]) -> set[str]:
        sql = f"SELECT id FROM leases WHERE id IN {marks(ids)} AND {_IS_LIVE}"
        return {id for (id,) in self.query(sql, *ids)} if ids else set()

    def tidy(self, before: float) -> None:
        has_run = "EXISTS (SELECT FROM runs WHERE runs.id = leases.id)"
        self.write([(f"DELETE FROM leases WHERE NOT {_IS_LIVE} AND NOT {has_run}", ())])

    def _renew(self) -> None:
        """On a thread of its own, so that neither a blocked event loop nor a commit delays it."""
        while True:
            time.sleep(self._lease / _RENEWALS)
            with self._claims_lock:
                if not (claims := {claim.token: claim for claim in self._claims}):
                    self._is_renewing = False
                    return
            tokens, failure = [*claims], None
            sql = _RENEW.format(marks(tokens))
            try:
                for (token,) in self._send([(sql, tokens)], urgent=True)[0]:
                    del claims[token]
            except Unreachable as error:
                failure = error
            except JournalError:  # The next commit reports it.
                continue
            with self._claims_lock:
                lost = self._claims.intersection(claims.values())
                self._claims -= lost
            for claim in lost:
                claim.on_lost(failure or self._lost(claim))

    def _lost(self, claim: Claim) -> Lost:
        return Lost(
            f"run {claim.id!r} in {self.name} has been taken over, as this process did not renew "
            "its lease in time; follow it through Run.load"
        )
