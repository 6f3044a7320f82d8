"""A run as a chat completion, whole or streamed. It lasts as long as its client stays."""

from __future__ import annotations

import asyncio
import json
import time
from contextlib import aclosing
from typing import Any

import anyio
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from dagflow._errors import DagflowError
from dagflow._graph import Task
from dagflow._history.records import ENDED
from dagflow.cluster._service import callers
from dagflow.cluster._service.callers import Status
from dagflow.cluster._service.chat.request import ChatRequest
from dagflow.cluster._service.chat.tokens import answer_so_far
from dagflow.cluster._service.common import Json
from dagflow.cluster._service.errors import Refused
from dagflow.cluster._service.runs import Runs

_PING_SECONDS = 15  # Proxies close a stream that stays silent.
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
        self._send, self._sent, self._writing = send, "", asyncio.Lock()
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
            async with aclosing(answer_so_far(self._runs, self._id, self._worker)) as texts:
                async for text in texts:
                    if text.startswith(self._sent) and not self._has_stopped:
                        await self._extend_to(text)
        except DagflowError:  # The whole answer may still come.
            return

    async def _finish(self, status: Status, message: dict[str, Any]) -> None:
        if not message["content"].startswith(self._sent):
            raise Refused(
                502,
                "The text so far is not the answer: the model's reply broke off or was replaced. "
                f"Ask again, or read /runs/{self._id}/result.",
                code="answer_replaced",
            )
        await self._extend_to(message["content"])
        named = {"name": message["name"]} if "name" in message else {}
        await self._delta(named, _finish_reason(status), _facts(status))
        if (options := self._asked.stream_options) and options.include_usage:
            await self._chunk({"choices": [], "usage": _usage(status)})

    async def _extend_to(self, text: str) -> None:
        if more := text[len(self._sent) :]:
            self._sent = text
            await self._delta({"content": more})

    async def _delta(
        self, delta: dict[str, Any], reason: str | None = None, more: dict[str, Any] | None = None
    ) -> None:
        choice = {"index": 0, "delta": delta, "finish_reason": reason}
        await self._chunk({"choices": [choice], **(more or {})})

    async def _chunk(self, fields: dict[str, Any]) -> None:
        await self._event(self._head | {"object": "chat.completion.chunk"} | fields)

    async def _event(self, data: dict[str, Any]) -> None:
        await self._write(f"data: {json.dumps(data)}\n\n")

    async def _keep_alive(self) -> None:
        while True:
            await anyio.sleep(_PING_SECONDS)
            await self._write(": working\n\n")

    async def _write(self, text: str) -> None:
        async with self._writing:  # It is fair, so text goes out in the order of `_sent`.
            body = text.encode()
            await self._send({"type": "http.response.body", "body": body, "more_body": True})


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
