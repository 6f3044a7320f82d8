"""A scripted model, for tests and examples."""

from __future__ import annotations

import inspect
import json
from collections.abc import Callable, Sequence
from typing import Any

from pydantic_core import to_jsonable_python

from dagflow._errors import GraphError
from dagflow.models._errors import ModelError
from dagflow.models._messages import Message, Request, ToolCall
from dagflow.models._model import Model


class FakeModel(Model):
    """A scripted model: a list of replies, given in order, or a function of the request.

    A reply is text, a `Message`, a `ToolCall` or a list of them, an exception to raise, or any
    other data, which is sent as JSON. The function may be async. `requests` lists every call.
    """

    def __init__(
        self,
        replies: Sequence[Any] | Callable[[Request], Any],
        *,
        name: str = "scripted",
        context: int | None = None,
        max_tokens: int | None = None,
        prices: tuple[float, float] | None = (0.0, 0.0),
    ) -> None:
        super().__init__(
            name, context=context, max_tokens=max_tokens, prices=prices, media_types=["*/*"]
        )
        if not (callable(replies) or isinstance(replies, Sequence)):
            raise GraphError(f"a script is a list of replies or a function, not {replies!r}")
        self._script = [replies] if isinstance(replies, str) else replies
        self.requests: list[Request] = []

    @property
    def _identity(self) -> Any:
        return [super()._identity, self._script]

    async def complete(self, request: Request) -> Message:
        """Give the script's next reply."""
        self.requests.append(request)
        if callable(self._script):
            reply = self._script(request)
            if inspect.isawaitable(reply):
                reply = await reply
        elif len(self.requests) <= len(self._script):
            reply = self._script[len(self.requests) - 1]
        else:
            raise ModelError(
                f"the script of {self.name!r} has {len(self._script)} replies, "
                f"and none is left for: {request.prompt[:200]!r}"
            )
        message = _as_message(reply)
        if message.content:
            self.stream_text(message.content)
        return message


def _as_message(reply: Any) -> Message:
    if isinstance(reply, BaseException):
        raise reply
    if isinstance(reply, Message):
        return reply
    if isinstance(reply, str):
        return Message(content=reply)
    calls = reply if isinstance(reply, list | tuple) else [reply]
    if calls and all(isinstance(call, ToolCall) for call in calls):
        return Message(tool_calls=tuple(calls))
    return Message(content=json.dumps(to_jsonable_python(reply), ensure_ascii=False))
