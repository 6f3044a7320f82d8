"""What only a journal in a file meets: damage, rights and a full disk."""

import os
import random
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import pytest

from dagflow import JournalError, Run, run
from tests.support.tasks import echo, inc


@pytest.fixture
def journal(tmp_path):
    path = tmp_path / "runs.db"
    run([inc(inc(1)), echo("needle" * 200)], journal=path, id="r")
    return path


def python(script, *args):
    done = subprocess.run([sys.executable, "-c", script, *args], capture_output=True, text=True)
    return done.stdout + done.stderr


def sql(path, statement):
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        db.execute(statement)


def overwrite(path, old, new):
    path.write_bytes(path.read_bytes().replace(old, new))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.write_text("shopping list\n" * 50), "not a dagflow journal"),
        (lambda path: path.write_text("x"), "not a dagflow journal"),
        (lambda path: sql(path, "PRAGMA application_id = 7"), "not a dagflow journal"),
        (lambda path: sql(path, "PRAGMA user_version = 99"), "version 99.*upgrade"),
        (lambda path: os.truncate(path, 10_000), "damaged"),
        (lambda path: overwrite(path, b'"succeeded","inc"', b'"succeeded","inx"'), "damaged"),
        (lambda path: overwrite(path, b"needleneedle", b"needlenoodle"), "damaged"),
        (lambda path: sql(path, "DELETE FROM events WHERE seq = 4"), "damaged"),
        (lambda path: sql(path, "DROP TABLE events"), "damaged"),
    ],
)
def test_a_bad_file_is_refused_and_left_as_it_was(spoil, message, journal):
    spoil(journal)
    before = journal.read_bytes()
    with pytest.raises(JournalError, match=message):
        run([inc(inc(1)), echo("needle" * 200)], journal=journal, id="r")
    with pytest.raises(JournalError, match=message):
        [record.value for record in Run.load(journal, "r").nodes.values()]
    assert journal.read_bytes() == before


def test_random_damage_gives_the_right_result_or_our_own_error(journal, tmp_path):
    chance, whole = random.Random(0), journal.read_bytes()
    used = [place for place, byte in enumerate(whole) if byte]
    for trial in range(int(os.environ.get("DAGFLOW_TEST_FUZZ", "150"))):
        spoilt = bytearray(whole)
        for place in chance.sample(used, chance.randint(1, 3)):
            spoilt[place] = chance.randrange(256)
        path = tmp_path / f"{trial}.db"
        path.write_bytes(spoilt)
        try:
            Run.load(path, "r").to_dot()
            result = run([inc(inc(1)), echo("needle" * 200)], journal=path, id="r")
        except JournalError:
            continue
        assert result == [3, "needle" * 200]


def test_a_missing_file_a_missing_run_and_a_folder_are_named(journal, tmp_path):
    with pytest.raises(JournalError, match="no journal at"):
        Run.load(tmp_path / "absent.db", "r")
    assert not (tmp_path / "absent.db").exists()
    with pytest.raises(JournalError, match=r"no run 'x'.*'r'"):
        Run.load(journal, "x")
    with pytest.raises(JournalError, match="must be a file"):
        run(inc(1), journal=tmp_path)


def test_a_read_only_folder_is_named_and_left_as_it_was(journal):
    script = """if True:
        import os, sys, dagflow as d
        d.run(d.task(int)(), journal=sys.argv[2])  # Import everything before giving up root.
        if os.geteuid() == 0:
            os.setuid(65534)
        d.run(d.task(int)(), journal=sys.argv[1])
    """
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(shutil.copy(journal, folder))
        copy.chmod(0o444)
        os.chmod(folder, 0o555)
        last = python(script, copy, journal.with_name("other.db")).splitlines()[-1]
        assert "JournalError" in last
        assert "writable" in last or "can write to" in last
        assert copy.read_bytes() == journal.read_bytes()


def test_a_full_disk_stops_the_run_and_it_resumes_once_there_is_room(journal):
    script = """if True:
        import resource, sys, dagflow as d
        @d.task
        def step(k, _):
            print(k)
            return str(k) * 100_000
        node = None
        for k in range(8):
            node = step(k, node)
        resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv[2]),) * 2)
        try:
            d.run(node, journal=sys.argv[1], id="big")
        except d.JournalError as error:
            print(error)
    """
    *before, message = python(script, journal, "500000").splitlines()
    assert "disk may be full" in message
    assert Run.load(journal, "r").status == "succeeded"
    after = python(script, journal, "50000000").split()
    assert len(before) > 1
    assert before[:-1] + after == list("01234567")


def test_an_old_sqlite_is_named_and_the_file_is_not_blamed(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    monkeypatch.setattr(sqlite3, "sqlite_version", "3.34.1")
    with pytest.raises(JournalError, match=r"needs SQLite 3\.35 or later, .* has 3\.34\.1"):
        run(inc(1), journal=tmp_path / "runs.db")
    assert not (tmp_path / "runs.db").exists()
