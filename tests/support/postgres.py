"""A real PostgreSQL server, from Debian's or conda-forge's package."""

import itertools
import os
import select
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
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
        self._programs = programs() or pytest.skip("needs PostgreSQL's 'initdb' and 'postgres'")
        self.port = free_port()
        self.url = f"postgresql://tester:{PASSWORD}@127.0.0.1:{self.port}/postgres"
        self._options = ["-p", str(self.port), "-h", "127.0.0.1", "-k", "", *["-F"] * (not durable)]
        self._numbers = itertools.count()

    def journal(self, **parameters):
        """The URL of a new journal, in a schema of its own."""
        more = "".join(f"&{name}={value}" for name, value in parameters.items())
        return f"{self.url}?schema=test_{next(self._numbers)}{more}"

    def sql(self, statement):
        with psycopg.connect(self.url, autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def start(self):
        # A child and no daemon, so that whatever stops the tests' process group stops it too.
        command = [self._programs / "postgres", "-D", "data", *self._options]
        with (self._folder / "log").open("w") as log:
            self._process = subprocess.Popen(command, cwd=self._folder, stderr=log, **AS_A_USER)
        while "ready to accept connections" not in (said := (self._folder / "log").read_text()):
            assert self._process.poll() is None, said
            time.sleep(0.02)

    def crash(self):
        self._process.send_signal(signal.SIGQUIT)  # No checkpoint: the next start has to recover.
        self._process.wait()

    def __enter__(self):
        self._folder = own_folder()
        (self._folder / "password").write_text(PASSWORD)
        command = [self._programs / "initdb", "data", "--no-sync", "--no-locale", "-E", "UTF8"]
        command += ["-U", "tester", "-A", "scram-sha-256", "--pwfile", "password"]
        done = subprocess.run(command, cwd=self._folder, capture_output=True, **AS_A_USER)
        assert not done.returncode, done.stderr.decode()
        self.start()
        return self

    def __exit__(self, *_):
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


class Relay:
    """Stands between clients and a server. It can lose the first reply to each query, or be cut."""

    def __init__(self, server, *, lossy=False):
        self.cut, self.lost = False, set()
        self._server, self._lossy = server, lossy
        self._listener = socket.create_server(("127.0.0.1", 0))

    def to(self, journal):
        return journal.replace(f":{self._server.port}/", f":{self._listener.getsockname()[1]}/")

    def _accept(self):
        with suppress(OSError):
            while True:
                client = self._listener.accept()[0]
                threading.Thread(target=self._carry, args=[client], daemon=True).start()

    def _carry(self, client):
        address, doomed = ("127.0.0.1", self._server.port), False
        with suppress(OSError), client, socket.create_connection(address) as server:
            while True:
                source = select.select([client, server], [], [])[0][0]
                data = source.recv(1 << 20)
                if not data or self.cut or (doomed and source is server):
                    return
                if self._lossy and source is client and data[:1] == b"Q" and data not in self.lost:
                    self.lost.add(data)
                    doomed = True
                (server if source is client else client).sendall(data)

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        self.cut = True
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()


@contextmanager
def pgbouncer(server, mode):
    """Gives its port. It has two connections to the server, and resets one after each use."""
    program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
    program = program or pytest.skip("needs the 'pgbouncer' program")
    folder, port = own_folder(), free_port()
    (folder / "users").write_text(f'"tester" "{PASSWORD}"\n')
    (folder / "ini").write_text(
        f"[databases]\npostgres = host=127.0.0.1 port={server.port}\n[pgbouncer]\n"
        f"listen_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
        "log_connections = 0\nlog_disconnections = 0\n"
        f"auth_type = scram-sha-256\nauth_file = users\npool_mode = {mode}\n"
        "default_pool_size = 2\nserver_reset_query_always = 1\n"
    )
    options = {"cwd": folder, "stderr": subprocess.PIPE, "text": True, **AS_A_USER}
    with subprocess.Popen([program, "ini"], **options) as process:
        try:
            assert any("process up" in line for line in process.stderr), "PgBouncer did not start"
            yield port
        finally:
            process.kill()
    shutil.rmtree(folder)
