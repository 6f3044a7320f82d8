"""OpenAI's chat API, with each served agent, team or pattern as a model.

A request becomes a run, which lasts as long as its client stays.
"""

from __future__ import annotations

import asyncio
import io
import json
import re
import time
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from typing import Annotated, Any

import anyio
from fastapi import APIRouter, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, BeforeValidator, Field, ValidationError
from starlette.types import Receive, Scope, Send

from dagflow._agents.agent import replies_are_final
from dagflow._errors import DagflowError
from dagflow._graph import Task
from dagflow._history.records import ENDED, NodeRecord
from dagflow._launch.report import messages_data
from dagflow._launch.submission import Submission
from dagflow._prompting.history import message_of
from dagflow._service import callers
from dagflow._service.access import Asker
from dagflow._service.answers import Json, runs_of
from dagflow._service.callers import Offer, Status, offers_of
from dagflow._service.errors import OPENAI_PREFIX, Refused
from dagflow._service.following import event_pages
from dagflow._service.runs import Runs
from dagflow._teams.coverage import answer_in
from dagflow._teams.team import Team, supervisors_of
from dagflow._tools.tool import is_agent_or_group
from dagflow.models import Message

_ONLY_FILES = "See what is attached."


class BadParameter(Refused):
    def __init__(self, param: str, problem: str) -> None:
        super().__init__(400, f"{param}: {problem}", param=param)


class StreamOptions(BaseModel):
    include_usage: bool | None = None


class ChatRequest(BaseModel):
    """Other parameters, such as `temperature` and `tools`, are accepted and have no effect."""

    model: str
    messages: list[Annotated[Message, BeforeValidator(message_of)]] = Field(min_length=1)
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    metadata: dict[str, Any] | None = Field(None, description="Its texts become the run's tags.")
    # These are read only to refuse what would change the shape of the reply.
    n: int | None = None
    tool_choice: Any = None
    function_call: Any = None
    response_format: dict[str, Any] | None = None
    logprobs: bool | None = None
    modalities: list[str] | None = None

    def submission(self, offer: Offer) -> Submission:
        self._refuse_what_cannot_be_done()
        history, asked = self._split()
        if not (asked.content.strip() or asked.files):
            raise BadParameter("messages", "the user's last message is empty")
        # A plain task has no `history=`, so it gets that as it would in a pattern.
        earlier: dict[str, Any] = {"history": history}
        if history and not is_agent_or_group(offer.worker):
            earlier = {"context": {"history": messages_data(history)}}
        return Submission(
            graph=offer.graph,
            goal=asked.content if asked.content.strip() else _ONLY_FILES,
            files=[*asked.files],
            tags={name: tag for name, tag in (self.metadata or {}).items() if isinstance(tag, str)},
            **earlier,
        )

    def _split(self) -> tuple[list[Message], Message]:
        """Some front ends put instructions after the question."""
        turns = [at for at, message in enumerate(self.messages) if message.role != "system"]
        if not turns or self.messages[last := turns[-1]].role != "user":
            raise BadParameter("messages", "the last turn must be the user's")
        return self.messages[:last] + self.messages[last + 1 :], self.messages[last]

    def _refuse_what_cannot_be_done(self) -> None:
        if self.n not in (None, 1):
            raise BadParameter("n", "a run has one answer; send a request for each")
        # Front ends offer their own tools with every chat, and a model is free to use none.
        for param in ("tool_choice", "function_call"):
            if getattr(self, param) not in (None, "auto", "none"):
                raise BadParameter(
                    param, "this model calls only its own tools, on the server; leave it out"
                )
        if (self.response_format or {}).get("type", "text") != "text":
            raise BadParameter(
                "response_format", "the agent's or team's own output= decides that; leave it out"
            )
        if self.logprobs:
            raise BadParameter("logprobs", "a run has none; leave it out")
        if {*(self.modalities or ())} - {"text"}:
            raise BadParameter("modalities", "the answer is always text")
        # The model's server would fetch it, and that may stand inside the operator's network.
        if any(file.url for message in self.messages for file in message.files):
            raise BadParameter(
                "messages", "no URL is fetched; send each image or file as a data: URL in base64"
            )


# Picks a run's answer out of its tokens, while that is being written. A chat cannot take text back.
# So only a model call whose reply will be the answer is followed: that of the served agent or of
# the served team's aggregator, and only if no tool call, check, repair or hedge can replace the
# reply.

_THINKING = "<think"
_LONGEST_OPENING = 5000  # Characters.
_HALF_A_CHARACTER = re.compile("[\ud800-\udfff]")


class _Draft:
    """One attempt at the answer. Its opening is held until that shows where the answer starts."""

    def __init__(self, is_team: bool) -> None:
        self.length = 0  # Of what `grow` has given.
        self._is_team, self._opening, self._is_shut = is_team, "", False

    def grow(self, text: str) -> str:
        """What is fit to show. A reply may yet lose its reasoning, or have two halves joined."""
        self._is_shut |= bool(_HALF_A_CHARACTER.search(text))
        if self._is_shut:
            return ""
        if not self.length:
            self._opening += text
            text = answer_in(self._opening) if self._is_team else self._opening
            if _THINKING.startswith(text.lstrip()[: len(_THINKING)]):
                self._is_shut = len(self._opening) > _LONGEST_OPENING
                return ""
        self.length += len(text)
        return text


async def answer_pieces(
    runs: Runs, id: str, worker: Task[Any]
) -> AsyncGenerator[tuple[int, str], None]:
    """Each new piece of the latest attempt at the answer, after its position in that."""
    is_team = isinstance(worker, Team)
    writer = supervisors_of(worker)[1] if isinstance(worker, Team) else worker
    if not runs.runs_here or not replies_are_final(writer):
        return

    def look_up(node: str) -> bool:
        with runs.get(id)._folded() as fold:
            return node in fold.nodes and _writes_answer(fold.nodes, node, is_team)

    writes: dict[str, bool] = {}
    writing, draft, seq = None, _Draft(is_team), 0
    async with aclosing(event_pages(runs, id, 0)) as pages:
        async for page in pages:
            pieces: list[str] = []
            for entry in page:
                if entry.seq != (seq := seq + 1):  # Another replica's tokens are gone.
                    return
                node, kind = entry.node, entry.kind
                if kind == "token" and node is not None:
                    if node not in writes:
                        writes[node] = await runs.in_thread(look_up, node)
                    if writes[node]:
                        if node != writing:
                            writing, draft, pieces = node, _Draft(is_team), []
                        pieces.append(entry.data["text"])
                elif node == writing and kind in ("started", "withdrawn"):
                    writing, pieces = None, []
            if text := draft.grow("".join(pieces)):
                yield draft.length - len(text), text


def _writes_answer(nodes: Mapping[str, NodeRecord], id: str, is_team: bool) -> bool:
    around = []
    while (parent := nodes[id].parent) is not None:
        around.append(
            "step" if nodes[parent].kind == "step" else nodes[parent].metadata.get("role")
        )
        id = parent
    if not is_team:
        return around == ["agent"]
    return around[:1] == ["agent"] and [*filter(None, around[1:])] == ["aggregate", "team"]


_PING_SECONDS = 15  # Proxies close a silent stream, and to some clients a comment is silence.
_STREAM_HEADERS = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}


class Completion(Response):
    """Its `id` is the run's."""

    def __init__(self, runs: Runs, id: str, asked: ChatRequest, worker: Task[Any]) -> None:
        super().__init__()
        self._runs, self._id, self._asked, self._worker = runs, id, asked, worker
        self._head = {"id": id, "created": int(time.time()), "model": asked.model}
        self._has_stopped = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def until_the_client_leaves() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass
            group.cancel_scope.cancel()

        try:
            async with anyio.create_task_group() as group:
                group.start_soon(until_the_client_leaves)
                await self._reply(scope, receive, send)
                group.cancel_scope.cancel()
        except* OSError:  # How some servers say that the client has left.
            pass
        finally:
            if not self._has_stopped:
                await callers.abandon(self._runs, self._id)

    async def _reply(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            status, message = await self._answer(scope)
        except Refused as error:
            # The run exists, so a client that tried again would have the work done twice.
            reply = Json(error.for_openai(), error.status, {"X-Should-Retry": "false"})
        else:
            choice = {"index": 0, "message": message, "finish_reason": _finish_reason(status)}
            body = {"object": "chat.completion", "choices": [choice], "usage": _usage(status)}
            reply = Json(self._head | body | _facts(status))
        await reply(scope, receive, send)

    async def _answer(self, scope: Scope) -> tuple[Status, dict[str, Any]]:
        """A pause is told as the assistant's message, which is all that a front end shows."""
        try:
            status = await callers.outcome(self._runs, self._id)
        except DagflowError as error:
            raise Refused(503, f"Run {self._id}: {error}", code="run_unreadable") from None
        self._has_stopped = True
        if status["status"] == "succeeded":
            message = {"role": "assistant", "content": status["answer"]}
            value = status["value"]
            # Handoffs go on with whoever answered, if the client sends this back.
            if isinstance(value, dict) and value.get("role") == "assistant" and value.get("name"):
                message["name"] = value["name"]
            return status, message
        text = callers.why_no_answer(status)
        if callers.is_paused(status):
            text += "\n\n" + _way_on(status, f"{scope.get('root_path', '')}/runs/{self._id}")
            return status, {"role": "assistant", "content": text}
        if status["status"] in ENDED:  # Not a 5xx, which most clients and proxies try again.
            raise Refused(424, text, code=f"run_{status['status']}")
        raise Refused(503, text, code="run_interrupted")


class StreamedCompletion(Completion):
    async def _reply(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._send, self._sent, self._writing = send, io.StringIO(newline=""), asyncio.Lock()
        headers = {"Content-Type": "text/event-stream; charset=utf-8"} | _STREAM_HEADERS
        raw = [(name.lower().encode(), value.encode()) for name, value in headers.items()]
        await send({"type": "http.response.start", "status": 200, "headers": raw})
        await self._delta({"role": "assistant", "content": ""})
        async with anyio.create_task_group() as group:
            group.start_soon(self._keep_alive)
            group.start_soon(self._pass_on_tokens)
            try:
                await self._finish(*await self._answer(scope))
            except Refused as error:
                await self._event(error.for_openai())
            group.cancel_scope.cancel()
        await send({"type": "http.response.body", "body": b"data: [DONE]\n\n"})

    async def _pass_on_tokens(self) -> None:
        """After a retry, nothing is sent until the new attempt has repeated what was."""
        try:
            async with aclosing(answer_pieces(self._runs, self._id, self._worker)) as pieces:
                agrees = True
                async for at, text in pieces:
                    self._sent.seek(at)
                    repeated = self._sent.read(len(text))
                    agrees = (agrees or not at) and text.startswith(repeated)
                    if agrees and not self._has_stopped:
                        await self._extend(text[len(repeated) :])
        except DagflowError:  # The whole answer may still come.
            return

    async def _finish(self, status: Status, message: dict[str, Any]) -> None:
        if not message["content"].startswith(sent := self._sent.getvalue()):
            raise Refused(
                502,
                "The text so far is not the answer: the model's reply broke off or was replaced. "
                f"Ask again, or read /runs/{self._id}/result.",
                code="answer_replaced",
            )
        await self._extend(message["content"][len(sent) :])
        named = {"name": message["name"]} if "name" in message else {}
        await self._delta(named, _finish_reason(status), _facts(status))
        if (options := self._asked.stream_options) and options.include_usage:
            await self._chunk({"choices": [], "usage": _usage(status)})

    async def _extend(self, more: str) -> None:
        if more:
            self._sent.write(more)
            await self._delta({"content": more})

    async def _delta(
        self, delta: dict[str, Any], reason: str | None = None, more: dict[str, Any] | None = None
    ) -> None:
        choice = {"index": 0, "delta": delta, "finish_reason": reason}
        await self._chunk({"choices": [choice], **(more or {})})

    async def _chunk(self, fields: dict[str, Any]) -> None:
        await self._event(self._head | {"object": "chat.completion.chunk"} | fields)

    async def _event(self, data: dict[str, Any]) -> None:
        body = f"data: {json.dumps(data)}\n\n".encode()
        async with self._writing:  # It is fair, so text goes out in the order of `_sent`.
            await self._send({"type": "http.response.body", "body": body, "more_body": True})

    async def _keep_alive(self) -> None:
        while True:
            await anyio.sleep(_PING_SECONDS)
            await self._delta({"content": ""})


def _way_on(status: Status, path: str) -> str:
    ways = [f"POST {path}/approve or /reject"] if status["waiting"] else []
    ways += [f"POST {path}/signals/NAME"] if status["signals"] else []
    first = f"To go on, {', or '.join(ways)}. " if ways else ""
    return f"{first}The answer will be at {path}/result."


def _finish_reason(status: Status) -> str:
    return "length" if status.get("partial") and not status["missing"] else "stop"


def _usage(status: Status) -> dict[str, int]:
    used = status["usage"]
    tokens = {"prompt_tokens": used["input_tokens"], "completion_tokens": used["output_tokens"]}
    return tokens | {"total_tokens": used["tokens"]}


def _facts(status: Status) -> dict[str, Any]:
    """What OpenAI's format has no place for."""
    gaps = {"partial": status.get("partial", False), "missing": status.get("missing", [])}
    return {"dagflow": {"status": status["status"], **gaps}}


router = APIRouter(prefix=OPENAI_PREFIX)
_CREATED = int(time.time())  # OpenAI's format gives each model a date.


def _offers(request: Request) -> dict[str, Offer]:
    return offers_of(request.app.state.menu)


def _find(request: Request, name: str) -> Offer:
    if name not in (offers := _offers(request)):
        known = ", ".join(offers) or "none; serve an agent, a team or a pattern"
        problem = f"there is no model {name!r}; the models are: {known}"
        raise Refused(404, problem, param="model", code="model_not_found")
    return offers[name]


def _model_data(name: str, offer: Offer) -> dict[str, Any]:
    facts = {"id": name, "object": "model", "created": _CREATED, "owned_by": "dagflow"}
    return facts | {"description": offer.worker.description}


@router.get("/models")
async def list_models(request: Request) -> Json:
    """The agents, teams and patterns that a chat can name."""
    models = [_model_data(name, offer) for name, offer in _offers(request).items()]
    return Json({"object": "list", "data": models})


@router.get("/models/{id:path}")
async def get_model(request: Request, id: str) -> Json:
    """One of them."""
    return Json(_model_data(id, _find(request, id)))


@router.post("/chat/completions")
async def complete_chat(request: Request, asked: ChatRequest) -> Response:
    """Answer the last message with a run. A client that leaves cancels it."""
    offer, runs = _find(request, asked.model), await runs_of(request)
    try:
        id, _ = await runs.submit(Asker.of(request).submission(asked.submission(offer)), None)
    except ValidationError as error:  # Such as more files than a submission takes.
        raise RequestValidationError(error.errors()) from None
    return (StreamedCompletion if asked.stream else Completion)(runs, id, asked, offer.worker)


@router.api_route("/{rest:path}", methods=["GET", "POST", "DELETE"], include_in_schema=False)
async def refuse_the_rest() -> None:
    raise Refused(404, "this service has only POST /v1/chat/completions and GET /v1/models")
