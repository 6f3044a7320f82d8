"""Each example in graphs/ runs offline, and the DOT file beside it shows such a run.

To renew one: dagflow run --graph graphs/NAME.py --dot graphs/NAME.dot, with any FLAGS
"""

import re

import pytest

from dagflow import Run
from dagflow._cli.files import read
from dagflow._views import rows
from tests.support.cli import ROOT, dagflow

EXIT_CODES = {"sources": 4, "invoices": 3, "polish": 3, "support_desk": 3, "support_chat": 3}
FLAGS = {"support_chat": ["--deps", ROOT / "graphs/support_chat.py", "--user", "ada"]}
# Times differ from run to run, and with them the critical path.
_TIMED = r"(began|ended|seconds)=[\d.]+|[\d.]+ m?s\b|"
_TIMED += r', penwidth=2| \[color="#\w+", penwidth=2\]|, color="#\w+", penwidth=2(?=\])'


def shape(path):
    text = path.read_text(encoding="utf-8")
    return [re.sub(_TIMED, "", line) for line in text.splitlines() if line[:6] != "  run="]


@pytest.mark.parametrize("example", sorted(ROOT.glob("graphs/*.py")), ids=lambda path: path.stem)
@pytest.mark.long
def test_an_example_runs_and_its_picture_is_current(example, tmp_path):
    expect, flags = EXIT_CODES.get(example.stem, 0), FLAGS.get(example.stem, ())
    dagflow("run", "--graph", example, *flags, "--dot", "run.dot", cwd=tmp_path, expect=expect)
    assert shape(tmp_path / "run.dot") == shape(example.with_suffix(".dot"))
    journal = tmp_path / ".dagflow/runs.db"
    drawn, kept = read(str(tmp_path / "run.dot")), Run.load(journal, Run.list(journal)[0].id)
    assert drawn.to_mermaid() == kept.to_mermaid()
    for ours, theirs in zip(rows(drawn._snapshot()), kept.to_rows(), strict=True):
        assert ours.pop("needs") == theirs.pop("needs")
        assert ours == pytest.approx(theirs, abs=1e-5)
