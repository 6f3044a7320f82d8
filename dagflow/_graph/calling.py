"""Tasks with `batch=` or `process=True`. Each becomes an async function of one ordinary call.

So retries, timeouts, the cache, the journal and a cluster need no rule for them.
"""

from __future__ import annotations

import functools
import inspect
import typing
from collections.abc import Awaitable, Callable, Mapping, Sized
from typing import Any, NamedTuple

from dagflow._context import active
from dagflow._errors import GraphError
from dagflow._graph.callables import layers
from dagflow._system import read_signature


def in_process(fn: Callable[..., Any]) -> Callable[..., Awaitable[Any]]:
    @functools.wraps(fn)
    async def call(*args: Any, **kwargs: Any) -> Any:
        from dagflow._concurrency import processes

        return await processes.call(fn, args, kwargs)

    return call


class Member(NamedTuple):
    """One call of a batched task. `args[place]` is its item."""

    fn: Callable[..., Any]
    size: int
    place: int
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    async def call_with(self, items: list[Any]) -> list[Any]:
        args = [*self.args]
        args[self.place] = items
        call = functools.partial(self.fn, *args, **self.kwargs)
        if any(map(inspect.iscoroutinefunction, (self.fn, type(self.fn).__call__))):
            results = call()
        else:
            from anyio import to_thread

            results = await to_thread.run_sync(call, abandon_on_cancel=True)
        results = await results if inspect.iscoroutine(results) else results
        is_listed = isinstance(results, Sized) and not isinstance(results, str | bytes | Mapping)
        if results is None:
            return [None] * len(items)
        if not (is_listed and len(results) == len(items)):
            gave = f"{len(results):,}" if is_listed else f"a {type(results).__name__}"
            raise GraphError(
                f"a task with batch= returns a list with one result for each item, or None; "
                f"this one got {len(items):,} and gave {gave}"
            )
        return [*results]


def in_batches(fn: Callable[..., Any], size: int, name: str) -> Callable[..., Awaitable[Any]]:
    signature = read_signature(fn)
    parameters = [*signature.parameters.values()]
    place = int([p.name for p in parameters[:1]] in (["self"], ["cls"]))
    if len(parameters) <= place or parameters[place].kind > inspect.Parameter.POSITIONAL_OR_KEYWORD:
        raise GraphError(f"{name!r} has batch=, so its first parameter must take a list of items")
    first = parameters[place].name

    @functools.wraps(fn)
    async def call(*args: Any, **kwargs: Any) -> Any:
        if len(args) <= place:
            args = (*args, kwargs.pop(first))
        return await active().in_batch(Member(fn, size, place, args, kwargs))

    item, result = (
        _item_of(h, fn) for h in (parameters[place].annotation, signature.return_annotation)
    )
    parameters[place] = parameters[place].replace(annotation=item)
    call.__signature__ = signature.replace(parameters=parameters, return_annotation=result)  # type: ignore[attr-defined]
    call.__annotations__ = {**call.__annotations__, first: item, "return": result}
    return call


def _item_of(hint: Any, fn: Callable[..., Any]) -> Any:
    def holder() -> None: ...

    holder.__annotations__ = {"return": hint}
    try:
        names = getattr(layers(fn)[-1], "__globals__", {})
        args = typing.get_args(typing.get_type_hints(holder, names, include_extras=True)["return"])
    except NameError:
        return Any
    return args[0] if len(args) == 1 else Any
