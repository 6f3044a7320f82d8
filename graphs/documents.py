"""Parse, read, embed and load a folder of notes. Tomorrow, do only what has changed.

dagflow run --graph graphs/documents.py --id monday   # scripted; add --model NAME for a real one
dagflow run --graph graphs/documents.py --reuse monday

Kill it on the way, and `dagflow resume monday` goes on. One note is empty, and fails alone.
"""

import zlib
from pathlib import Path

from pydantic import BaseModel

from dagflow import Agent, each, task
from dagflow.models import FakeModel

NOTES = Path(__file__).with_name("deliveries")


class Delivery(BaseModel):
    town: str
    crates: int


@task(process=True)
def parse(path: Path) -> str:
    if not (words := path.read_text(encoding="utf-8").split()):
        raise ValueError(f"{path.name} has no text")
    return " ".join(words)


@task(batch=64, retry=3)
async def embed(texts: list[str]) -> list[list[float]]:
    # This stands in for a service that takes many texts at once. Its numbers mean nothing.
    return [[zlib.crc32(text.encode()) / 2**32] for text in texts]


@task
def load(delivery: Delivery, vector: list[float]) -> Delivery:
    # A real one writes to an index under the note's name, so that a repeat does no harm.
    return delivery


@task
def report(outcomes) -> str:
    crates = sum(outcome.value.crates for outcome in outcomes if outcome.ok)
    failures = (f"\n{outcome.key}: {outcome.error}" for outcome in outcomes if not outcome.ok)
    return f"{crates} crates were delivered.{''.join(failures)}"


def script(request):
    """The scripted model knows that each note says "N crates went to TOWN"."""
    crates, *_, town = request.prompt.rstrip(".").split()
    return {"town": town, "crates": int(crates)}


SCRIPTED = FakeModel(script)


def graph(model=SCRIPTED):
    extract = Agent("extract", "Copy the delivery from the note.", model=model, output=Delivery)

    def pipeline(path):
        text = parse(path)
        return load(extract(text), embed(text))

    return report(each(pipeline, sorted(NOTES.glob("*.txt")), key=lambda path: path.name))
