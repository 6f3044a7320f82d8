import json
import random
import subprocess
import sys

import pytest

from dagflow import GraphError, Run
from tests.batches import pipeline
from tests.support.cli import environment
from tests.support.postgres import end_leases


def recorded(journal, texts):
    """The steps whose results the journal has, for the files as they are now."""
    run, found = Run.load(journal, "r"), set()
    for name, text in texts.items():
        try:
            nodes = run.item(name).nodes.values()
        except GraphError:
            continue
        if any(record.name == "parse" and record.value == text for record in nodes):
            found |= {f"{r.name} {text}" for r in nodes if r.status == "succeeded"}
    return found


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.long
def test_killed_at_random_while_its_items_change_it_gives_what_a_fresh_run_gives(
    seed, journal, tmp_path
):
    rng, texts, folder = random.Random(seed), {}, tmp_path / "in"
    folder.mkdir()

    def write(name):
        texts[name] = f"{name}-" + "x" * len(texts.get(name, "")) + str(rng.randrange(10))
        (folder / name).write_text(texts[name])

    for n in range(30):
        write(f"f{n}")
    done = set()
    for life in range(5):
        command = [sys.executable, pipeline.__file__, folder, str(journal), str(life)]
        env = environment(DEATH=str(rng.randrange(4, 20) if life < 4 else 0))
        ended = subprocess.run(command, env=env, capture_output=True, text=True)
        assert ended.returncode == (9 if life < 4 else 0), ended.stderr
        assert not done & {*ended.stdout.splitlines()}
        if life < 4:
            if isinstance(journal, str):
                end_leases(journal)
            gone, *edited = rng.sample(sorted(texts), 4)
            (folder / gone).unlink()
            del texts[gone]
            for name in (*edited, f"new{life}"):
                write(name)
            done = recorded(journal, texts)
    names = sorted(texts)
    random.Random("4").shuffle(names)
    assert done
    assert json.loads(ended.stdout.splitlines()[-1]) == [
        [name, None, False] if text.endswith("7") else [name, f"{text}:{len(text)}", True]
        for name in names
        for text in [texts[name]]
    ]
