"""A run's lifecycle under random schedules. `DAGFLOW_TEST_SCHEDULES` sets how many are tried."""

import json
import os
import subprocess
import sys
from collections import Counter

import pytest

from tests.support.cli import ROOT

SEEDS = int(os.environ.get("DAGFLOW_TEST_SCHEDULES", 8))


def check(notes, *, has_leases):
    def of(kind):
        return [rest for first, *rest in notes if first == kind]

    assert not of("crashed"), of("crashed")[0][0]
    ((status, events),) = of("ended")
    seqs = [seq for seq, _, _ in events]
    assert seqs == sorted(set(seqs))
    ends = Counter(node for _, kind, node in events if kind in ("succeeded", "failed"))
    assert max(ends.values(), default=1) == 1
    assert {node for (node,) in of("recorded")} <= ends.keys()
    if not has_leases:  # An owner may start an attempt before it learns that it was replaced.
        for index, (kind, *rest) in enumerate(notes):
            assert kind != "ran" or ["recorded", *rest] not in notes[:index]
    assert max(Counter(node for node, _ in of("answered")).values(), default=1) == 1
    assert status == "cancelled" if of("cancelled") else status in ("succeeded", "cancelled")
    if status == "succeeded":
        ((values,),) = of("values")
        for name, value in of("answered") + of("sent"):
            assert values[name] == value


@pytest.mark.timeout(180 + 5 * SEEDS)
@pytest.mark.long
def test_each_run_ends_with_all_that_was_acknowledged_and_repeats_nothing(journal, tmp_path):
    if has_leases := "://" in str(journal):
        journal += "&lease=1"  # Senders wait for an owner that has been killed until this ends.
    command = [sys.executable, "-m", "tests.runs.schedules", journal, tmp_path, str(SEEDS)]
    played = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert played.returncode == 0, played.stderr
    kinds = set()
    for seed in range(SEEDS):
        print("seed", seed)
        notes = [*map(json.loads, (tmp_path / f"{seed}.jsonl").read_text().splitlines())]
        check(notes, has_leases=has_leases)
        kinds |= {kind for kind, *_ in notes}
    assert {"answered", "sent", "values"} <= kinds
