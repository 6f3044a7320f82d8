"""A process's connections to one PostgreSQL server.

`psycopg_pool` would connect in the background. A wrong password then shows only as a timeout, and
its growing pauses go on after a server has come back, while leases run out.
"""

from __future__ import annotations

import atexit
import os
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq import TransactionStatus

from dagflow._journal.address import unreadable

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
