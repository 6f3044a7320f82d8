"""Answers a call of a tool: starts its run, reports progress, and puts approvals to the user.

No tool approves anything, since the one who calls tools is a model.
"""

from __future__ import annotations

import functools
import hashlib
import json
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, cast

import anyio
import mcp_types as types
from mcp.server.context import ServerRequestContext
from mcp.shared.exceptions import MCPError
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from dagflow._errors import DagflowError, GraphError
from dagflow._graph import Task
from dagflow._history.records import ENDED
from dagflow._launch.graph_file import OPERATORS
from dagflow._launch.parameters import origin_of
from dagflow._launch.submission import Menu, Submission
from dagflow._prompting.text import complaint
from dagflow._runs.run import Run
from dagflow._service import callers
from dagflow._service.callers import Offer, Status, offers_of
from dagflow._service.errors import Refused
from dagflow._service.runs import Runs
from dagflow._system import read_signature
from dagflow._tools.parameters import Call
from dagflow._tools.tool import safe_name, schema_check
from dagflow._tools.toolbox import as_tools
from dagflow._values.plain import read_json
from dagflow.models._json_tools import closed_object

WAIT = "wait_for_run"
_NOTHING: dict[str, Any] = {"type": "object", "properties": {}, "additionalProperties": False}
_GOAL = _NOTHING | {
    "properties": {
        "goal": {"type": "string", "description": "What you want done, in full."},
        "context": {
            "type": "object",
            "additionalProperties": {"type": "string"},
            "description": "Material for the goal, as texts by label.",
        },
    },
    "required": ["goal"],
}


@dataclass(frozen=True)
class Served:
    description: str
    schema: dict[str, Any]
    submission: Callable[[dict[str, Any]], Submission]  # Raises ValueError for bad arguments.


def tools_of(menu: Menu, written: Mapping[str, Any]) -> tuple[dict[str, Served], Menu]:
    """Also gives the menu with graphs that take their arguments as JSON.

    `written` has each graph as its file defines it, with its docstring and its types.
    """
    served = {name: _for_goals(offer) for name, offer in offers_of(menu).items()}
    graphs = {**menu.graphs}
    for name, graph in menu.graphs.items():
        if name not in served:
            served[name], graphs[name] = _for_graph(name, graph, written[name])
    if WAIT in served:
        raise GraphError(f"{WAIT!r} is the name of the server's own tool; rename that graph")
    return {safe_name(name): tool for name, tool in served.items()}, replace(menu, graphs=graphs)


def _for_goals(offer: Offer) -> Served:
    check = schema_check(_GOAL)

    def submission(arguments: dict[str, Any]) -> Submission:
        check(arguments)
        if not arguments["goal"].strip():
            raise ValueError("the goal is empty; say what you want done")
        return Submission(graph=offer.graph, **arguments)

    return Served(offer.worker.description, _GOAL, submission)


def _for_graph(name: str, graph: Any, written: Any) -> tuple[Served, Any]:
    def submission(check: Callable[[Any], object], arguments: dict[str, Any]) -> Submission:
        check(arguments)
        return Submission.model_validate({"graph": name, "input": arguments})

    description = f"Run the graph {name}."
    if not callable(graph):
        plain = functools.partial(submission, schema_check(_NOTHING))
        return Served(description, _NOTHING, plain), graph
    if not isinstance(written, Task):
        takes = read_signature(written).parameters
        written = functools.partial(written, **{key: None for key in OPERATORS if key in takes})
    [tool] = as_tools(name, [written])

    def typed(**arguments: Any) -> Any:
        args, kwargs = cast(Call, tool.check(arguments))
        if isinstance(graph, Task):
            return graph(*args, **kwargs)
        return graph(**dict(zip(tool.parameters["properties"], args, strict=False)), **kwargs)

    typed.__module__ = origin_of(graph)  # So that another file's server leaves its runs alone.
    checked = functools.partial(submission, tool.check)
    return Served(tool.description or description, tool.parameters, checked), typed


Context = ServerRequestContext[Any]
Result = types.CallToolResult | types.InputRequiredResult

_HEARTBEAT = 10  # Seconds. A client that hears of no progress gives up.
_LONGEST_CALL = 45.0  # Seconds. Many clients cancel a call at 60, whatever its progress.
_WAIT_TOOL = types.Tool(
    name=WAIT,
    description="Go on waiting for a run that a tool has reported as running or paused, and get "
    "its answer. For a paused run, call it once a person has answered what the run waits for.",
    input_schema=closed_object(id={"type": "string", "description": "The run's id."}),
)


class Calls:
    def __init__(
        self,
        tools: Mapping[str, Served],
        started: Callable[[], Awaitable[Runs]],
        tags: dict[str, str],
        ways_to_answer: Callable[[Run[Any]], list[str]],
    ) -> None:
        self._tools, self._started, self._tags = tools, started, tags
        self._ways_to_answer = ways_to_answer

    async def list_tools(self, _context: Context, _params: object) -> types.ListToolsResult:
        tools = (
            types.Tool(name=name, description=tool.description, input_schema=tool.schema)
            for name, tool in self._tools.items()
        )
        return types.ListToolsResult(tools=[*tools, _WAIT_TOOL])

    async def call_tool(self, context: Context, params: types.CallToolRequestParams) -> Result:
        if params.name != WAIT and params.name not in self._tools:
            known = ", ".join(self._tools)
            problem = f"there is no tool {params.name[:200]!r}; the tools are: {known}, {WAIT}"
            raise MCPError(types.INVALID_PARAMS, problem)
        until = anyio.current_time() + _LONGEST_CALL
        try:
            runs = await self._started()
            with anyio.CancelScope(shield=True):  # Or a run could start with no one to cancel it.
                id = await self._run_for(runs, params)
        except (DagflowError, ValueError) as error:
            return _told(str(error) if isinstance(error, DagflowError) else complaint(error))
        try:
            return await self._attend(context, runs, id, params.input_responses or {}, until)
        except DagflowError as error:
            return _told(f"Run {id}: {error}")
        except anyio.get_cancelled_exc_class():
            if params.name != WAIT:  # That one only looks on.
                await callers.abandon(runs, id)
            raise

    async def _run_for(self, runs: Runs, params: types.CallToolRequestParams) -> str:
        """A call that comes back with the user's answers names its run in `request_state`."""
        arguments, id = read_json(json.dumps(params.arguments or {})), params.request_state
        if id is None and params.name != WAIT:
            asked = self._tools[params.name].submission(arguments)
            return (await runs.submit(asked.model_copy(update={"tags": self._tags}), None))[0]
        if id is None:
            schema_check(_WAIT_TOOL.input_schema)(arguments)
            id = str(arguments["id"])
        if (await runs.in_thread(runs.find, id)).launch.kind != "submission":
            raise Refused(404, f"run {id!r} was not started by a server")
        return id

    async def _attend(
        self, context: Context, runs: Runs, id: str, answers: dict[str, Any], until: float
    ) -> Result:
        """Protocols before 2026 ask the user during the call. Later ones end it, to be repeated."""
        progress, is_put_off = _Progress(context), False
        while True:
            status = await callers.outcome(runs, id, progress.report, until)
            waiting = status["waiting"] if callers.is_paused(status) else []
            asking = {_key_of(each): each for each in waiting}
            if answered := [key for key in asking if key in answers]:
                given, answers = answers, {}
                for key in answered:
                    try:
                        is_put_off |= not await _apply(runs, id, asking[key], given[key])
                    except GraphError:
                        if key == answered[0]:
                            raise
                        # An earlier answer may have ended this wait. The next look will tell.
                        answers[key] = given[key]
            elif is_put_off or not asking or not _can_ask(context):
                return await self._result(runs, status)
            elif context.protocol_version in MODERN_PROTOCOL_VERSIONS:
                forms: Any = {k: types.ElicitRequest(params=_form(w)) for k, w in asking.items()}
                return types.InputRequiredResult(input_requests=forms, request_state=id)
            else:
                key, first = next(iter(asking.items()))
                answers = {key: await _ask(context, _form(first))}

    async def _result(self, runs: Runs, status: Status) -> types.CallToolResult:
        id, has_answer = status["id"], status["status"] == "succeeded"
        text = status["answer"] if has_answer else callers.why_no_answer(status)
        is_going = status["status"] not in ENDED and not (status["error"] or runs.has_drained)
        if is_paused := callers.is_paused(status):
            ways = await runs.in_thread(lambda: self._ways_to_answer(runs.get(id)))
            lead = ["This is for a person to do, in a terminal."] if ways else []
            text += "\n\n" + "\n".join([*lead, *ways, f"Then call {WAIT} with the id {id}."])
        elif is_going:
            text = f"Run {id} is still running. To get its answer, call {WAIT} with the id {id}."
        elif has_answer and status["partial"]:
            lacks = f" It lacks: {', '.join(status['missing'])}." if status["missing"] else ""
            text += f"\n\n(This answer is partial.{lacks})"
        # Some clients show a model only this part, so it has the text too.
        facts = {name: status.get(name) for name in ("id", "status", "value", "usage")}
        return _told(
            text, facts | {"text": text}, is_error=not (has_answer or is_paused or is_going)
        )


def _told(text: str, facts: Any = None, *, is_error: bool = True) -> types.CallToolResult:
    # Half of a character has no UTF-8, and would end the connection.
    text, facts = json.loads(json.dumps([text, facts], ensure_ascii=False).encode(errors="replace"))
    content: Any = [types.TextContent(text=text)]
    return types.CallToolResult(content=content, structured_content=facts, is_error=is_error)


class _Progress:
    """The number of finished nodes. It must grow with each report, so a heartbeat adds a little."""

    def __init__(self, context: Context) -> None:
        self._session, self._done, self._beats, self._last = context.session, -1, 0, 0.0

    async def report(self, status: Status) -> None:
        done, total = status["progress"]["done"], status["progress"]["total"]
        if done <= self._done and time.monotonic() < self._last + _HEARTBEAT:
            return
        self._beats = 0 if done > self._done else self._beats + 1
        self._done, self._last = max(done, self._done), time.monotonic()
        await self._session.report_progress(
            self._done + self._beats / (self._beats + 100),
            total or None,
            f"Run {status['id']}: {done} of {total} nodes are done",
        )


def _can_ask(context: Context) -> bool:
    forms = types.ElicitationCapability(form=types.FormElicitationCapability())
    return context.session.check_client_capability(types.ClientCapabilities(elicitation=forms))


def _key_of(waiting: dict[str, Any]) -> str:
    """It takes in the value, so that an answer never applies to one that the user has not seen."""
    return hashlib.sha256(json.dumps(waiting, sort_keys=True).encode()).hexdigest()[:24]


def _form(waiting: dict[str, Any]) -> types.ElicitRequestFormParams:
    edit = {"value": {"type": "string", "title": "Use this text instead (optional)"}}
    fields = edit if isinstance(waiting["value"], str) else {}
    return types.ElicitRequestFormParams(
        message=callers.question_of(waiting).encode(errors="replace").decode(),
        requested_schema={"type": "object", "properties": fields},
    )


async def _ask(context: Context, form: types.ElicitRequestFormParams) -> types.ElicitResult | None:
    with suppress(MCPError, ValueError):  # The client could not ask after all.
        return await context.session.elicit_form(
            form.message, form.requested_schema, context.request_id
        )
    return None


async def _apply(runs: Runs, id: str, waiting: dict[str, Any], answer: object) -> bool:
    """False if the user has not decided."""
    if not isinstance(answer, types.ElicitResult) or answer.action == "cancel":
        return False
    node, value = waiting["node"], (answer.content or {}).get("value")
    if answer.action == "decline":
        await runs.act(id, lambda run: run.reject(node, "the user declined"))
    else:
        edit = {"value": value} if value and isinstance(waiting["value"], str) else {}
        await runs.act(id, lambda run: run.approve(node, **edit))
    return True
