"""The graph of the runs in journal-v1.db, cluster-events-* and cluster-paused-*. It must stay."""

from dataclasses import dataclass
from datetime import date

from dagflow import Retry, approval, current, flow, settle, task

calls = []


@dataclass
class Note:
    text: str
    day: date


@task(retry=Retry(1, backoff=0))
async def read(name: str) -> Note:
    calls.append(name)
    if name == "down" or current().attempt == 1:
        raise ConnectionError(name)
    return Note(f"{name} 潮汐", date(2020, 1, 2))


@task(cache=True)
def pad(text: str) -> str:
    calls.append("pad")
    return text + "." * 300


@flow
def lengthen(text: str, left: int):
    return lengthen(pad(text), left - 1) if left else text


@flow
def first_text(outcomes):
    return next(outcome.value.text for outcome in outcomes if outcome.ok)


@task
def publish(note: Note, text: str) -> tuple[int, int]:
    calls.append("publish")
    return note.day.year, len(text)


def graph():
    text = lengthen(first_text(settle([read("down"), read("moon")], need=1)), 2)
    return publish(approval(read("down").otherwise(read("sun")), "Publish?"), text)
