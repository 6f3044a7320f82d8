"""The callbacks that a service owes. A run has a row until its end has been told."""

from __future__ import annotations

from dataclasses import astuple, dataclass

from dagflow._journal.database import Claim, Database

_OWED = """
    FROM callbacks CROSS JOIN runs WHERE number = run
    AND status || '' NOT IN ('pending', 'running') AND (updated <> stop OR due <= ?)
"""  # Written so that neither database begins with the runs, of which there are far more.


@dataclass(frozen=True)
class Delivery:
    stop: float  # When the run paused or ended. The next two are about that stop.
    tries: int  # Those that failed.
    due: float | None  # None once it has been told, or given up on.
    announced: int  # The seq of the newest question that has been told.


def owe(db: Database, run: int) -> None:
    db.write([("INSERT INTO callbacks (run) VALUES (?) ON CONFLICT DO NOTHING", (run,))])


def owed(db: Database, now: float) -> list[str]:
    return [id for (id,) in db.query(f"SELECT id {_OWED} ORDER BY updated", now)]


def delivery_owed(db: Database, run: int, now: float) -> Delivery | None:
    rows = db.query(f"SELECT stop, tries, due, announced {_OWED} AND run = ?", now, run)
    return Delivery(*rows[0]) if rows else None


def record(db: Database, run: int, delivery: Delivery | None, claim: Claim) -> None:
    """With no `delivery`, the run owes nothing more."""
    if delivery is None:
        db.write([("DELETE FROM callbacks WHERE run = ?", (run,))], claim)
    else:
        change = "UPDATE callbacks SET stop = ?, tries = ?, due = ?, announced = ? WHERE run = ?"
        db.write([(change, (*astuple(delivery), run))], claim)


def try_failed_again(db: Database) -> None:
    db.write([("UPDATE callbacks SET tries = 0, due = 0 WHERE tries > 0 AND due IS NULL", ())])
