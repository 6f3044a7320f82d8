"""`pipeline.py FOLDER JOURNAL SEED DEATH` runs a batch of files, and dies at that call."""

import json
import os
import random
import sys
from pathlib import Path

import anyio

from dagflow import Retry, Run, current, each, task

calls = []


def called(step, text):
    os.write(1, f"{step} {text}\n".encode())
    calls.append(step)
    if len(calls) == int(os.environ.get("DEATH", 0)):
        os._exit(9)


@task
def parse(path: Path) -> str:
    called("parse", text := path.read_text())
    return text


@task(retry=Retry(1, backoff=0))
async def extract(text: str) -> tuple[str, int]:
    await anyio.sleep(random.random() / 500)
    if text.endswith("7") or (text.endswith("3") and current().attempt == 1):
        raise ValueError(text)
    called("extract", text)
    return text, len(text)


@task(batch=3)
def embed(rows: list[tuple[str, int]]) -> list[str]:
    for text, _ in rows:
        called("embed", text)
    return [f"{text}:{size}" for text, size in rows]


def pipeline(path):
    return embed(extract(parse(path)))


if __name__ == "__main__":
    folder, journal, seed = sys.argv[1:]
    paths = sorted(Path(folder).iterdir())
    random.Random(seed).shuffle(paths)
    job = Run(each(pipeline, iter(paths), key=lambda p: p.name, window=5), journal=journal, id="r")
    print(json.dumps([[o.key, o.value, o.ok] for o in job.result()]))
