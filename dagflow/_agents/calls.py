"""A model call as a node, with retries, fallback models and a cache."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable, Sequence
from functools import reduce
from typing import Any

import anyio.to_thread

from dagflow._context import active
from dagflow._errors import GraphError
from dagflow._graph import Node, Retry, Task
from dagflow._graph.internal import as_call
from dagflow._prompting.text import clip
from dagflow._values.files import previews
from dagflow.models import Message, Model, Request
from dagflow.models._errors import ContextOverflow, TransientModelError, is_transient
from dagflow.models._messages import Data
from dagflow.models._providers import SUGGESTED

Models = Model | Sequence[Model]
Prepare = Callable[[Request], Request | Awaitable[Request]]

HIDDEN = "hidden_tools"  # In a reply's details: those that `prepare` took out of its request.
_EXCERPT = 250  # Characters.
_WHOLE_PROMPT = 4000


class Overflow(Data):
    """In place of a reply: the prompt was too long. `context` is the limit, if known."""

    context: int | None
    compacts: bool = False  # An older record has none, and was shortened by condensing alone.


class Caller:
    """Builds the nodes that call one model, or each of several until one answers."""

    def __init__(
        self,
        owner: str,
        model: Models,
        *,
        retry: int | Retry,
        cache: bool,
        hedge: bool | float,
        prepare: Prepare | None,
    ) -> None:
        self.models: list[Model] = list(model) if isinstance(model, Sequence) else [model]
        if not self.models or not all(isinstance(each, Model) for each in self.models):
            raise GraphError(
                f"{owner!r} needs a model such as OpenAIModel({SUGGESTED!r}), "
                f"or a list of them, not {model!r}"
            )
        if not isinstance(retry, Retry):
            retry = Retry(retry, on=is_transient)
        self.is_hedged = bool(hedge)
        self.tasks = [
            _model_task(each, f"{owner}.model{n or ''}", prepare).options(
                retry=retry, cache=cache, hedge=hedge
            )
            for n, each in enumerate(self.models)
        ]

    def __call__(
        self,
        request: Request,
        *,
        shrinkable: bool = False,
        notice: dict[str, Any] | None = None,
        number: int = 0,
        corrects: str | None = None,
    ) -> Node[Any]:
        """The reply. A `shrinkable` request that is too long gives an `Overflow`, not an error.

        `number` tells apart the calls that one flow makes. `corrects` is what was wrong with the
        reply that the flow has just read.
        """
        metadata = {"prompt": _excerpt(request), "earlier": len(request.messages) - 1}

        def wire() -> Node[Any]:
            tasks = (task.options(metadata=metadata) for task in self.tasks)
            nodes = [task(request, shrinkable, notice, corrects) for task in tasks]
            return reduce(lambda rest, node: node.otherwise(rest), reversed(nodes))

        return as_call(f"model{number or ''}", wire, Message | Overflow, optional=False)


def _excerpt(request: Request) -> str:
    """What the run keeps of the last message. Inputs and results are in the run already."""
    last = request.messages[-1]
    if last.role != "user":
        return _shortened(last.content, _EXCERPT)
    inputs, end, prompt = last.content.rpartition("</input>\n\n")
    return _shortened(inputs + end, _EXCERPT) + _shortened(prompt, _WHOLE_PROMPT, end=1000)


def _shortened(text: str, most: int, end: int = 0) -> str:
    if len(text) <= most:
        return text
    note = f"\n[… {len(text) - most:,} characters are left out …]\n"
    return text[: most - end] + note + text[len(text) - end :]


async def call_hook(hook: Callable[[Any], Any], value: Any) -> Any:
    """A plain function may block, so it runs in a thread."""
    if inspect.iscoroutinefunction(hook):
        return await hook(value)
    result = await anyio.to_thread.run_sync(hook, value, abandon_on_cancel=True)
    return await result if inspect.isawaitable(result) else result


def withdraw_reply(problem: str) -> None:
    """Take back the tokens of the reply that led to the running task."""
    attempt = active()
    if attempt.source is not None:
        attempt.report("withdrawn", {"tokens_of": attempt.source, "problem": problem})


def _names(tools: Sequence[Any]) -> set[str]:
    return {tool.name for tool in tools}


def _model_task(model: Model, key: str, prepare: Prepare | None) -> Task[Any]:
    async def call(
        request: Request, shrinkable: bool, notice: dict[str, Any] | None, corrects: str | None
    ) -> Message | Overflow:
        if corrects:
            withdraw_reply(corrects)
        offered = request.tools
        if prepare is not None:
            request = await call_hook(prepare, request)
            if not (isinstance(request, Request) and request.messages):
                raise GraphError(
                    "prepare must return a Request with messages, such as the one that it got or "
                    f"request.model_copy(update=...), not {clip(type(request).__name__)}"
                )
        if request.messages[-1].files and request.messages[-1].role == "user":
            # The run records no task's arguments, so its views would have nothing to show.
            shown = await anyio.to_thread.run_sync(previews, request.messages[-1].files)
            active().report("attached", {"files": shown})
        try:
            reply = await model(request)
        except ContextOverflow as error:
            if shrinkable:
                return Overflow(context=error.context, compacts=True)
            raise
        except TransientModelError as error:
            if not (error.is_empty_reply and request.messages[-1].role == "tool"):
                raise
            reply = Message()  # A retry may well get the same, so the agent asks in words.
        if notice:
            active().report("condensed", notice)
        if prepare is not None and (hidden := _names(offered) - _names(request.tools)):
            return reply.model_copy(update={"details": {**reply.details, HIDDEN: sorted(hidden)}})
        return reply

    return Task(call, name="model", key=key, role="model", metadata={"model": model.name})
