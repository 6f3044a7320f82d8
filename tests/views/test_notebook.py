"""Notebooks, in a real kernel."""

import sys
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient
from nbformat.v4 import new_code_cell, new_notebook

from dagflow import task
from tests.views.reading import texts
from tests.views.runs import finish

NOTEBOOKS = sorted((Path(__file__).parents[2] / "notebooks").glob("*.ipynb"))


def execute(notebook, folder):
    return NotebookClient(notebook, timeout=60).execute(cwd=str(folder))


def pictures(notebook):
    """Which cells show a picture."""
    outputs = (cell.get("outputs", ()) for cell in notebook.cells)
    return [any("image/svg+xml" in out.get("data", ()) for out in cell) for cell in outputs]


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
@pytest.mark.long
def test_each_notebook_runs_with_no_key_and_is_saved_with_its_pictures(path, tmp_path, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    notebook = nbformat.read(path, 4)
    saved = pictures(notebook)
    assert any(saved)
    assert pictures(execute(notebook, tmp_path)) == saved


def test_run_works_twice_in_a_kernel_and_start_outlives_its_cell(tmp_path):
    cells = [
        "import asyncio, threading\n"
        "from dagflow import Run, arun, run, task\n"
        "loop = asyncio.get_running_loop()\n"
        "before = type(loop).run_until_complete, asyncio.run\n"
        "gate = threading.Event()\n"
        "@task\nasync def double(n): return 2 * n\n"
        "@task\ndef held(): return gate.wait(30)\n"
        "run(double(1))",
        "run(double(2))",
        "await arun(double(3))",
        "started = Run(held()).start()\n"
        "next(e.node for e in started.events() if e.kind == 'started')",
        "started.status",
        "gate.set()\nstarted.result()",
        "before == (type(loop).run_until_complete, asyncio.run)",
    ]
    notebook = execute(new_notebook(cells=[*map(new_code_cell, cells)]), tmp_path)
    shown = [cell.outputs[-1].data["text/plain"] for cell in notebook.cells]
    assert shown == ["2", "4", "6", "'held'", "'running'", "True", "True"]


def test_without_the_notebook_extra_a_run_shows_its_still_picture(monkeypatch, no_dot):
    monkeypatch.setitem(sys.modules, "anywidget", None)
    bundle = finish(task(name="only")(lambda: 1)())._repr_mimebundle_()
    assert set(bundle) == {"image/svg+xml", "text/plain"}
    assert "✓ only" in texts(bundle["image/svg+xml"])


def test_a_kernel_reuses_a_run_with_no_journal_but_never_an_object_that_has_changed(tmp_path):
    point = "@dataclass\nclass Point:\n    x: int\n"
    cells = [
        "from dataclasses import dataclass\nfrom dagflow import Run, task\n"
        f"{point}"
        "@task\ndef load(): return [10, 20]\n"
        "@task\ndef place(): return Point(1)\n"
        "@task\ndef rate(): return 2\n"
        "@task\ndef taxed(prices, by, at):\n"
        "    prices[0] *= by\n    return sum(prices), isinstance(at, Point)\n"
        "first = Run(taxed(load(), rate(), place()))\nfirst.result()",
        f"{point}second = Run(taxed(load(), rate(), place()), reuse=first)\nsecond.result()",
        "[id for id, node in second.nodes.items() if node.reason == 'reused']",
        "Run(taxed(load(), rate(), place()), reuse=second, values={'rate': 3}).result()",
    ]
    notebook = execute(new_notebook(cells=[*map(new_code_cell, cells)]), tmp_path)
    shown = [cell.outputs[-1].data["text/plain"] for cell in notebook.cells]
    assert (shown[:2], shown[3]) == (["(40, True)"] * 2, "(50, True)")
    assert "'rate'" in shown[2] and "'load'" not in shown[2]


def test_a_cells_task_runs_in_a_process_and_a_batch_is_reused_with_no_journal(tmp_path):
    cells = [
        "import os\nfrom dataclasses import dataclass\nfrom dagflow import Run, each, task\n"
        "@dataclass\nclass Page:\n    words: int\n    process: int\n"
        "@task(process=True)\ndef parse(text): return Page(len(text.split()), os.getpid())\n"
        "first = Run(each(parse, ['a b', 'c']))\n"
        "[(o.value.words, type(o.value) is Page, o.value.process == os.getpid()) "
        "for o in first.result()]",
        "second = Run(each(parse, ['d', 'c']), reuse=first)\nsecond.result()\n"
        "[second.nodes[f'parse/{key}/parse'].reason for key in 'dc']",
    ]
    notebook = execute(new_notebook(cells=[*map(new_code_cell, cells)]), tmp_path)
    shown = [cell.outputs[-1].data["text/plain"] for cell in notebook.cells]
    assert shown == ["[(2, True, False), (1, True, False)]", "[None, 'reused']"]
