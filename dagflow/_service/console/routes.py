"""The console's page, and the routes that are private to it.

A run's id travels in the query, since one that a program chose may hold a slash.
"""

from __future__ import annotations

import re
from dataclasses import replace
from functools import cache
from importlib.resources import files
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Request
from fastapi.responses import HTMLResponse
from pydantic import BaseModel

from dagflow._history.records import ENDED
from dagflow._journal.store import Listing
from dagflow._launch.submission import Submission
from dagflow._runs.run import filter_of
from dagflow._service import answers
from dagflow._service.answers import Depth, Json, Stored, Who
from dagflow._service.console.forms import forms_of
from dagflow._service.console.lists import Summaries, inbox_of, page_of_runs
from dagflow._service.console.run_state import earlier_failures, latest_turn, run_state
from dagflow._service.errors import Refused
from dagflow._service.runs import Runs, StoredRuns
from dagflow._system import shell_line
from dagflow._views import page as view
from dagflow._views.details import details as details_of
from dagflow._views.details import edit_of
from dagflow._views.text import printable
from dagflow._views.values import tree_of

router = APIRouter(include_in_schema=False)
_MODULES = ("api", "parts", "signals", "form", "list", "run", "inbox", "threads", "main")
_INPUT = re.compile(r'^<input from="?(.*?)"?>$', re.M)
_MOST_THREADS, _MOST_MESSAGES, _LONGEST_MESSAGE = 200, 100, 20_000


async def _summaries(request: Request, runs: Stored) -> Summaries:
    state = request.app.state
    if getattr(state, "summaries", None) is None or state.summaries.runs is not runs:
        state.summaries = Summaries(runs)
    summaries: Summaries = state.summaries
    return summaries


Known = Annotated[Summaries, Depends(_summaries)]


@cache
def _page() -> tuple[str, str]:
    """Its HTML, and the policy under which it can load nothing else."""

    def read(name: str) -> str:
        return (files(__package__) / "static" / name).read_text(encoding="utf-8")

    code = view.script(*(read(f"{name}.js") for name in _MODULES))
    style = view.asset("view.css") + read("console.css")
    page = read("page.html").replace("/*style*/", style).replace("/*code*/", code)
    return page, f"{view.policy(code)}; connect-src 'self'; frame-ancestors 'none'"


@router.get("/")
def index() -> HTMLResponse:
    page, policy = _page()
    return HTMLResponse(page, headers={"Content-Security-Policy": policy})


@router.get("/view/offer")
def offer(runs: Stored) -> Json:
    if not isinstance(runs, Runs):
        return Json({"forms": [], "hasThreads": True, "journal": printable(runs.store.name)})
    has_threads, setup = runs.runs_here, runs.setup
    forms = forms_of(setup.menu, has_threads)
    return Json({"forms": forms, "hasThreads": has_threads, "maxBody": setup.max_body})


@router.get("/view/runs")
def list_runs(
    known: Known,
    who: Who,
    words: Annotated[str, Query(max_length=1000)] = "",
    status: str | None = None,
    before: str | None = None,
) -> Json:
    return Json(page_of_runs(known, words, who.own(filter_of(status, before=before))))


@router.get("/view/inbox")
def inbox(known: Known, who: Who, most: Annotated[int, Query(ge=0)] = 0) -> Json:
    return Json(inbox_of(known, most, who))


@router.get("/view/state")
def state(
    request: Request, runs: Stored, who: Who, id: str, depth: Depth = None, known: str = ""
) -> Json:
    """Null if its `version` is still `known`."""
    command_line = getattr(request.app.state, "command_line", _plain_command_line)
    return Json(run_state(runs, who, id, depth, known, command_line))


def _plain_command_line(*words: str) -> str:
    """Where a service keeps its journal is not for its clients to know."""
    return shell_line("dagflow", *words)


@router.get("/view/details")
def details(runs: Stored, who: Who, id: str, node: str) -> Json:
    snapshot = (run := runs.get(id))._snapshot()
    # A request holds the operator's instructions, so only staff see it.
    found = details_of(snapshot if who.id is None else replace(snapshot, requests=None), node)
    found["attempts"] = earlier_failures(run._session.log, node) + found["attempts"]
    if who.id is None and _is_served(runs, runs.find(id)) and snapshot.status in ENDED:
        found["edit"] = edit_of(snapshot.nodes[node], snapshot)
    return Json(found)


def _is_served(runs: StoredRuns, run: Listing) -> bool:
    return isinstance(runs, Runs) and runs.runs_here and runs.setup.menu.owns(run.launch)


class _Edit(BaseModel):
    node: str
    value: Any


@router.post("/view/again")
async def again(runs: Stored, who: Who, id: str, edit: _Edit) -> Json:
    """A new run, which reuses this one but for the edited value and what follows it."""
    run = await runs.in_thread(runs.find, id)
    if not (isinstance(runs, Runs) and _is_served(runs, run)):
        raise Refused(409, "only the service that ran it can run it again")
    first = Submission.model_validate(run.launch.asked)
    changes = {"reuse": id, "values": first.values | {edit.node: edit.value}}
    asked = first.model_copy(update=changes | {"callback": None, "callback_on_pause": False})
    return Json({"id": (await runs.submit(who.submission(asked), None))[0]})


@router.get("/view/threads")
def list_threads(runs: Stored, who: Who, words: str = "") -> Json:
    names = [
        name for name in who.threads(runs.threads().names()) if words.casefold() in name.casefold()
    ]
    return Json({"names": names[:_MOST_THREADS], "count": len(names)})


@router.get("/view/thread")
def read_thread(runs: Stored, who: Who, name: str) -> Json:
    """What was said, with no tool turns."""
    every = runs.threads().read(who.thread(name))
    said = [m for m in every if m.role in ("user", "assistant") and (m.content or m.files)]
    shown = []
    for message in said[-_MOST_MESSAGES:]:
        given, _, whole = (
            message.content.rpartition("</input>\n\n")
            if message.role == "user"
            else ("", "", message.content)
        )
        text = whole[:_LONGEST_MESSAGE] + "…" * (len(whole) > _LONGEST_MESSAGE)
        names = [f"[{name}]" for name in _INPUT.findall(given)]
        text = printable("\n".join([text, *(names or map(str, message.files))]))
        body = tree_of(text) if message.role == "assistant" else [text]
        shown.append({"role": message.role, "name": printable(message.name or ""), "body": body})
    return Json({"messages": shown, "count": len(said)})


@router.get("/view/turn")
def turn(runs: Stored, who: Who, name: str) -> Json:
    return Json(latest_turn(runs, who, name))


for answer in (answers.approve, answers.reject, answers.send, answers.steer, answers.cancel):
    router.post(f"/view/{answer.__name__}")(answer)
