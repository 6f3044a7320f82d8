"""What lies under a callable: partials, bound methods and decorators, one inside another."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from types import MethodType
from typing import Any

from dagflow._system import read_signature

_MOST_LAYERS = 100  # A proxy may claim a `__wrapped__` at every depth.


def layers(fn: Any) -> list[Any]:
    """`fn` and all that it wraps, from the outside in."""
    found = [fn]
    while len(found) < _MOST_LAYERS:
        if isinstance(fn, functools.partial):
            fn = fn.func
        elif isinstance(fn, MethodType):
            fn = fn.__func__
        elif (fn := getattr(fn, "__wrapped__", None)) is None:
            break
        found.append(fn)
    return found


def bound_keywords(fn: Any) -> set[str]:
    partials = (layer for layer in layers(fn) if isinstance(layer, functools.partial))
    return {name for partial in partials for name in partial.keywords}


def bound_names(fn: Any) -> set[str]:
    """The parameters that are bound, by keyword or by position."""
    try:
        every = read_signature(layers(fn)[-1]).parameters.keys()
        return bound_keywords(fn) | (every - open_signature(fn).parameters.keys())
    except ValueError:  # Some built-in functions have no signature.
        return bound_keywords(fn)


def open_signature(fn: Callable[..., Any]) -> inspect.Signature:
    """The parameters that nothing has bound yet.

    `inspect.signature` keeps a partial's keywords as defaults, and overlooks a partial that
    `update_wrapper` has named.
    """
    found = layers(fn)
    stated = (at for at, layer in enumerate(found) if _states_signature(layer))
    *outer, core = found[: next(stated, len(found)) + 1]
    signature = read_signature(core)
    for layer in reversed(outer):
        if isinstance(layer, functools.partial):
            signature = _applied(signature, len(layer.args), [*layer.keywords])
        elif isinstance(layer, MethodType):
            signature = _applied(signature, 1, [])
    bound = bound_keywords(fn)
    left = [p for p in signature.parameters.values() if p.name not in bound]
    return signature.replace(parameters=left)


def _states_signature(layer: Any) -> bool:
    binds = isinstance(layer, functools.partial | MethodType)
    return not binds and getattr(layer, "__signature__", None) is not None


def _applied(signature: inspect.Signature, count: int, names: list[str]) -> inspect.Signature:
    def stand_in() -> None: ...

    stand_in.__signature__ = signature  # type: ignore[attr-defined]
    # With None for each value, so that no error can show a real one.
    args, keywords = [None] * count, dict.fromkeys(names)
    try:
        return read_signature(functools.partial(stand_in, *args, **keywords))
    except ValueError as error:
        raise ValueError(f"its bound arguments do not fit it: {error.__cause__}") from None
