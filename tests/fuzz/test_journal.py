import json
import sqlite3
import zlib
from contextlib import closing, suppress
from datetime import datetime

import pytest

from dagflow import Budget, DagflowError, Paused, Retry, Run, approval, current, settle, task
from dagflow._journal.store import Store
from dagflow._launch import report
from dagflow._views import summary
from tests.fuzz.fuzzing import VALUES, campaign, encoded, spoil_data, spoil_text
from tests.support.teams import plan, step, team, worker


@task(retry=Retry(1, backoff=0), limit=2)
async def fail() -> int:
    current().emit({"about": "to fail"})
    raise ValueError("no")


@task(cache=True, estimate=1)
async def pair(value) -> tuple[int, str]:
    return 1, "x" * 600


def graph():
    answer = team(worker(limit=1)).execute(plan(step("a"), step("b", "a")))
    outcomes = settle([pair(fail()), pair(1).otherwise(pair(2))])
    return [approval(approval(pair(answer), "First?"), "Second?"), outcomes]


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """A run with most kinds of event, which has been resumed once and has an answer waiting."""
    path = tmp_path_factory.mktemp("fuzz") / "runs.db"
    for edit in ({"value": (2, "y")}, {}):
        job = Run(graph(), journal=path, id="r")
        with pytest.raises(Paused):
            job.result()
        Run.load(path, "r").approve(job.waiting[0].id, **edit)
    return path


def look(path):
    for listing in Store.at(path).runs():
        json.dumps(report.listing_data(listing))
        datetime.fromtimestamp(listing.created)
    old = Run.load(path, "r")
    json.dumps([report.result_of(old), *report.export(old)])
    old.to_dot(depth=9), old.critical_path(), old.messages, summary(old._snapshot())
    for drawable, name in ((old.timeline(), "timeline.svg"), (old, "run.html")):
        drawable.render(path.with_name(name))


def use(path):
    with suppress(DagflowError):
        look(path)
    Run(graph(), journal=path, id="r", timeout=60).result()
    look(path)


def test_a_journal_with_damaged_bytes_gives_a_result_or_our_own_error(original, tmp_path):
    whole = original.read_bytes()
    used = [place for place, byte in enumerate(whole) if byte]

    def make(chance):
        spoilt = bytearray(whole)
        # The tables with no checksums are small, so choose a page first.
        page = chance.randrange(len(whole) // 4096)
        spoilt[chance.choice([at for at in used if at // 4096 == page])] = chance.randrange(256)
        return spoilt

    def attempt(spoilt):
        use(written(tmp_path, spoilt))

    campaign(40, make, attempt)


def written(folder, content):
    for old in folder.glob("runs.db-???"):
        old.unlink()
    (folder / "runs.db").write_bytes(content)
    return folder / "runs.db"


def spoil_row(chance, db):
    """Change a row as a faulty program would, leaving its checksums right."""
    table = chance.choice(["events"] * 8 + ["runs", "requests", "timings", "cache"])
    rows = [dict(row) for row in db.execute(f"SELECT * FROM {table}")]
    row = chance.choice(rows)
    blobs = [name for name, value in row.items() if isinstance(value, bytes)]
    column = chance.choice(blobs if table == "events" and chance.random() < 0.9 else [*row])
    old = row[column]
    if column not in blobs or chance.random() < 0.05:
        new = chance.choice([None, -1, 7, 1e300, float("inf"), "", "x", b"", b"x"])
    elif column == "body":
        donor = json.loads(chance.choice(rows)["body"])
        new = json.dumps(spoil_data(chance, json.loads(old), donor)).encode()
    elif chance.random() < 0.5:
        new = old[: column == "value"] + json.dumps(chance.choice(VALUES)).encode()
    else:
        new = encoded(spoil_text(chance, old.decode()))
    changes = {column: new}
    for name in (f"{column}_crc", "crc" * (column == "value")):
        if name in row and isinstance(new, bytes):
            changes[name] = zlib.crc32(new)
    sets, same = ", ".join(f"{n} = ?" for n in changes), " AND ".join(f"{n} IS ?" for n in row)
    with suppress(sqlite3.IntegrityError):
        db.execute(f"UPDATE {table} SET {sets} WHERE {same}", [*changes.values(), *row.values()])


def test_odd_rows_with_valid_checksums_give_a_result_or_our_own_error(original, tmp_path):
    def make(chance):
        path = written(tmp_path, original.read_bytes())
        with closing(sqlite3.connect(path, isolation_level=None)) as db:
            db.row_factory = sqlite3.Row
            spoil_row(chance, db)
        return path

    campaign(60, make, use)


def test_odd_options_that_a_run_accepts_can_be_read_back(tmp_path):
    path = tmp_path / "runs.db"
    odd = pair.options(name="\ud800", priority=3.0, estimate=float("inf"))
    for _ in range(2):
        job = Run(odd(1), journal=path, id="r", budget=Budget(cost=float("inf")))
        assert job.result()[0] == 1
    with pytest.raises(DagflowError, match="title must be text"):
        Run(pair(1), journal=path, title=7).result()
    assert [listing.id for listing in Store.at(path).runs()] == ["r"]
