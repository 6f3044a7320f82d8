"""The live view: a real browser drives JupyterLab, with no network and no `dot` program."""

import json
import os
import secrets
import subprocess
import sys
import time

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_notebook
from playwright.sync_api import expect

from tests.support.browser import open_page
from tests.support.cli import ROOT

CELLS = [
    """\
import threading
from dagflow import Run, approval, settle, task
gate = threading.Event()

@task(metadata={"prompt": "Write a draft."})
def draft():
    gate.wait(120)
    return '<script>alert("x")</script> \\\\ \\x1b[2J'

@task
def publish(answers):
    return [answer.ok or answer.error.message for answer in answers]

text = draft()
answers = publish(settle([approval(text, "Publish?"), approval(text, "Tweet?")]))
live = Run(approval(answers, "Close?")).start()
live""",
    "gate.set()",
    """\
from dagflow import Paused
paused = Run(approval("A draft.", "Send?"))
try:
    paused.result()
except Paused:
    pass
paused""",
    "import pathlib, time\nwhile not pathlib.Path('free').exists():\n    time.sleep(0.05)",
    """\
from tests.console.offered import exploring
Run(exploring("Batteries")).start()""",
]
expect.set_options(timeout=60_000)


@pytest.fixture
def lab(tmp_path):
    """The address of a JupyterLab that has `live.ipynb` open."""
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    notebook = new_notebook(cells=[*map(new_code_cell, CELLS)], metadata=kernel)
    nbformat.write(notebook, tmp_path / "live.ipynb")
    token = secrets.token_hex()
    folders = {
        f"JUPYTER_{name}_DIR": str(tmp_path / name) for name in ("CONFIG", "DATA", "RUNTIME")
    }
    command = [
        *(sys.executable, "-m", "jupyterlab", "--no-browser", "--allow-root", "--ip=127.0.0.1"),
        *("--port=0", "--expose-app-in-browser", "--LabApp.extension_manager=readonly"),
        "--LabApp.news_url=None",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        '--ServerApp.jpserver_extensions={"jupyter_lsp": False}',
    ]
    env = {**os.environ, **folders, "JUPYTER_TOKEN": token, "PATH": str(tmp_path)}
    env["PYTHONPATH"] = str(ROOT)
    with subprocess.Popen(command, cwd=tmp_path, env=env) as server:
        try:
            while not (files := [*(tmp_path / "RUNTIME").glob("jpserver-*-open.html")]):
                assert server.poll() is None
                time.sleep(0.1)
            info = files[0].with_name(files[0].name.replace("-open.html", ".json"))
            port = json.loads(info.read_text())["port"]
            yield f"http://127.0.0.1:{port}/lab/tree/live.ipynb?token={token}"
        finally:
            server.terminate()


def command(page, name, **arguments):
    page.evaluate(
        "async ([c, a]) => void await jupyterapp.commands.execute(c, a)", [name, arguments]
    )


@pytest.mark.long
def test_a_run_is_followed_inspected_and_steered_from_its_cell(program, lab, tmp_path):
    with open_page(program("chromium"), viewport={"width": 1280, "height": 1400}) as page:

        def box(node):
            return page.locator(f'.df-box[data-node="{node}"]')

        page.goto(lab)
        expect(page.get_by_text("| Idle")).to_be_visible()
        command(page, "notebook:run-cell-and-select-next")
        expect(box("draft")).to_have_attribute("data-status", "running")
        command(
            page, "notebook:run-cell-and-select-next"
        )  # Another cell runs while the view is live.
        expect(box("draft")).to_have_attribute("data-status", "succeeded")

        box("draft").click()
        output = '<script>alert("x")</script> \\ \\x1b[2J'
        expect(page.locator(".df-panel pre")).to_have_text(["Write a draft.", output])

        asks = page.locator("[data-ask]")
        asks.filter(has_text="Publish?").get_by_role("button", name="Approve").click()
        expect(asks).to_have_count(1)
        asks.get_by_role("button", name="Reject…").click()
        asks.get_by_label("Reason").press_sequentially("too bad")
        asks.get_by_role("button", name="Reject", exact=True).click()
        expect(box("publish")).to_have_attribute("data-status", "succeeded")
        box("publish").click()
        expect(page.locator(".df-panel")).to_contain_text("true,")
        expect(page.locator(".df-panel")).to_contain_text("too bad")

        page.get_by_role("button", name="Cancel run").click()
        page.get_by_role("button", name="Yes, cancel it").click()
        expect(page.locator(".dagflow")).to_have_attribute("data-run", "cancelled")
        still = page.locator("img[class^=dagflow-still][alt*=cancelled]")
        expect(still).to_be_attached()
        expect(still).to_be_hidden()

        command(page, "apputils:change-theme", theme="JupyterLab Dark")
        expect(page.locator(".dagflow")).to_have_css("background-color", "rgb(20, 26, 37)")

        page.locator(".jp-InputPrompt").nth(2).click()
        command(page, "notebook:run-cell")  # A run that nothing is driving goes on too.
        asks.get_by_label("Text to approve").fill("Mine.")
        page.locator(".jp-InputPrompt").nth(3).click()
        page.evaluate("void jupyterapp.commands.execute('notebook:run-cell')")
        expect(page.get_by_text("| Busy")).to_be_visible()
        asks.get_by_role("button", name="Approve").click()
        expect(page.get_by_text("Waiting for the kernel.")).to_be_visible()
        (tmp_path / "free").touch()
        expect(page.locator(".df-markdown")).to_have_text("Mine.")

        page.locator(".jp-InputPrompt").nth(4).click()
        command(page, "notebook:run-cell")
        page.get_by_role("textbox", name="Instruction").press_sequentially("Try sodium\n")
        expect(page.locator(".df-markdown").last).to_contain_text("Try sodium")

        command(page, "docmanager:save")
        page.evaluate("jupyterapp.shell.currentWidget.sessionContext.restartKernel()")
        box("draft").click()
        expect(page.get_by_text("cell again").first).to_be_visible()
        assert not [fault for fault in page.faults if fault.startswith("dialog")]
        assert page.refused == []

    saved = nbformat.read(tmp_path / "live.ipynb", 4).cells[0].outputs[-1].data
    assert "✓ publish" in saved["image/svg+xml"]
