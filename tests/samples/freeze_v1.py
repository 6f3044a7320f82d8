"""How the samples of `agents_v1` and `cluster_v1` were written, with commit ffe5d16 installed:

    python -m tests.samples.freeze_v1 FOLDER

It is kept as a record, and as a model for the next format's samples.
"""

import json
import os
import re
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import traceback
from contextlib import closing, suppress
from pathlib import Path

import anyio

from dagflow import Paused, Run, run
from dagflow.cluster import Temporal
from dagflow.models import Recorded
from tests.samples import agents_v1, cluster_v1
from tests.support.temporal import Server, workers


class Doomed(agents_v1.Stage):
    def __init__(self, end):
        super().__init__()
        self.end = end

    async def called(self, label):
        await super().called(label)
        if (label, self.calls.count(label)) == self.end:
            await anyio.sleep(0.5)  # So that all that came before is on disk.
            os._exit(9)


class Recording(agents_v1.Stage):
    def __init__(self, path):
        super().__init__()
        self.path = path

    def model(self, *script, **options):
        return Recorded(self.path, super().model(*script, **options))


def run_until_killed(journal, name):
    format_exception = traceback.format_exception

    def without_folders(*error):
        return [re.sub(r'File "[^"]*/', 'File "', line) for line in format_exception(*error)]

    traceback.format_exception = without_folders
    graph = agents_v1.PROGRAMS[name](Doomed(agents_v1.KILLED_AT.get(name)))
    limit = 2 if name == "half-streamed plan" else 1  # Its planner keeps a slot.
    with suppress(Paused):
        run(graph, journal=journal, id=name, limit=limit)


def freeze_journal(path):
    for name in agents_v1.PROGRAMS:
        done = subprocess.run([sys.executable, "-m", __spec__.name, path, name])
        assert done.returncode == (9 if name in agents_v1.KILLED_AT else 0), name
    with closing(sqlite3.connect(path)) as database:
        database.execute("VACUUM")
    shutil.rmtree(f"{path}-locks")


def freeze_recording(path):
    for name in agents_v1.RECORDED:
        run(agents_v1.PROGRAMS[name](Recording(path)), limit=1)


def freeze_history(path, graph, id):
    with (
        tempfile.TemporaryDirectory() as folder,
        Server("temporal", Path(folder)) as server,
        workers(server.address, Path(folder), "--graph", cluster_v1.__file__),
    ):
        Run(graph, cluster=Temporal(server.address), id=id, title="Tide").result()
        show = ["temporal", "workflow", "show", "--address", server.address, "-w", id]
        text = subprocess.check_output([*show, "-o", "json"], text=True)
    events = json.loads(re.sub(r'"\d+@[^"]*"', '"scrubbed"', text))["events"]
    lines = ",\n".join(json.dumps(event, separators=(",", ":")) for event in events)
    path.write_text(f'{{"events":[\n{lines}\n]}}\n')


if __name__ == "__main__":
    if len(sys.argv) == 3:
        run_until_killed(*sys.argv[1:])
    else:
        freeze_recording(Path(sys.argv[1], "agents-recording-v1.jsonl"))
        freeze_history(Path(sys.argv[1], "cluster-history-v1.json"), cluster_v1.graph(), "tide")
        freeze_history(
            Path(sys.argv[1], "cluster-arguments-v1.json"), cluster_v1.with_arguments(), "count"
        )
        freeze_journal(Path(sys.argv[1], "agents-v1.db"))
