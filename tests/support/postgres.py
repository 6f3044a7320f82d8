"""A real PostgreSQL server, from Debian's or conda-forge's package."""

import itertools
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import psycopg
import pytest

from dagflow._journal.store import Store
from tests.support.temporal import free_port

PASSWORD = "open-sesame"
# PostgreSQL refuses to run as root.
AS_A_USER = {"user": 65534, "group": 65534, "extra_groups": []} if os.geteuid() == 0 else {}


def programs():
    """Their folder. Debian keeps them off the PATH."""
    found = [*sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))[-1:], shutil.which("initdb")]
    return next((Path(each).resolve().parent for each in found if each), None)


def own_folder():
    folder = Path(tempfile.mkdtemp(prefix="dagflow-postgres-"))
    if AS_A_USER:
        os.chown(folder, 65534, 65534)
    return folder


class Postgres:
    """A server on loopback. Unless it is `durable`, it never waits for the disk."""

    def __init__(self, *, durable=False):
        self._programs = programs() or pytest.skip("needs PostgreSQL's 'initdb' and 'pg_ctl'")
        self.port = free_port()
        self.url = f"postgresql://tester:{PASSWORD}@127.0.0.1:{self.port}/postgres"
        self._options = f"-p {self.port} -h 127.0.0.1 -k '' {'' if durable else '-F'}"
        self._numbers = itertools.count()

    def journal(self, **parameters):
        """The URL of a new journal, in a schema of its own."""
        more = "".join(f"&{name}={value}" for name, value in parameters.items())
        return f"{self.url}?schema=test_{next(self._numbers)}{more}"

    def sql(self, statement):
        with psycopg.connect(self.url, autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def _call(self, program, *words):
        command = [self._programs / program, "-D", self._folder / "data", *words]
        done = subprocess.run(command, cwd=self._folder, capture_output=True, **AS_A_USER)
        assert not done.returncode, done.stderr.decode()

    def start(self):
        self._call("pg_ctl", "start", "-l", self._folder / "log", "-o", self._options)

    def crash(self):
        self._call("pg_ctl", "stop", "-m", "immediate")

    def __enter__(self):
        self._folder = own_folder()
        (secret := self._folder / "password").write_text(PASSWORD)
        login = ("-U", "tester", "-A", "scram-sha-256", "--pwfile", secret)
        self._call("initdb", "--no-sync", "--no-locale", "-E", "UTF8", *login)
        self.start()
        return self

    def __exit__(self, *_):
        if (self._folder / "data/postmaster.pid").exists():
            self.crash()
        shutil.rmtree(self._folder)


def sql(journal, statement, *parameters):
    """Run one statement on a journal of either kind."""
    return Store.at(journal).db.write([(statement, parameters)])[0]


def end_leases(journal):
    """As if the time had passed after which a dead owner's runs are free. A file has no leases."""
    db = Store.at(journal).db
    if db.is_server and db.exists():
        sql(journal, "UPDATE leases SET seconds = 0")
