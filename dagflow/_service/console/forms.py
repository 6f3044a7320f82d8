"""The form that starts a run, read from the parameters of what the service offers."""

from __future__ import annotations

import ast
import inspect
import json
import re
from contextlib import suppress
from typing import Any

from dagflow._graph import Task
from dagflow._launch.graph_file import OPERATORS
from dagflow._launch.parameters import signature_for_clients
from dagflow._launch.submission import Menu
from dagflow._teams import Team
from dagflow._views.text import one_line

_KINDS = {"str": "text", "int": "integer", "float": "number", "bool": "flag"}
_NOT_ASKED = ("context", "history", "thread", *OPERATORS)
_PLAIN = (str, int, float, list, tuple, dict, type(None))


def forms_of(menu: Menu, has_threads: bool) -> list[dict[str, Any]]:
    """The one for goals, if there is one, is first and has no `graph`."""
    forms = [_form(name, found, has_threads) for name, found in menu.graphs.items()]
    if menu.worker is None:
        return forms
    goal = {"required": True, "default": None}
    for_goals = {"goal": goal, "fields": [], "plans": isinstance(menu.worker, Team)}
    return [_form(None, menu.worker, has_threads) | for_goals, *forms]


def _form(name: str | None, found: Any, has_threads: bool) -> dict[str, Any]:
    every = {p.name: p for p in _parameters(found)}
    fields = [_field(p) for p in every.values() if _is_asked(p)]
    if isinstance(found, Task):  # It takes the goal as its first argument.
        first = [p.name for p in every.values() if p.kind < p.KEYWORD_ONLY][:1]
        goals = [f for f in fields if f["name"] in first and f["kind"] in ("text", "any")]
    else:
        goals = [field for field in fields if field["name"] == "goal"]
    for goal in goals:
        fields.remove(goal)
        default = every[goal["name"]].default
        goal["default"] = default if isinstance(default, str) else None
    about = found.description if isinstance(found, Task) else ""
    about = (inspect.getdoc(found) or "") if inspect.isfunction(found) else about
    return {
        "graph": name,
        "about": one_line(about.partition("\n\n")[0], 300),
        "goal": goals[0] if goals else None,
        "fields": fields,
        "files": "context" in every,
        "thread": has_threads and "thread" in every,
        "plans": False,
    }


def _parameters(found: Any) -> list[inspect.Parameter]:
    signature = signature_for_clients(found)
    every = signature.parameters.values() if signature else ()
    return [p for p in every if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]


def _is_asked(parameter: inspect.Parameter) -> bool:
    """A default that JSON could not replace, such as a client, is the operator's."""
    name, default = parameter.name, parameter.default
    is_data = default is parameter.empty or isinstance(default, _PLAIN)
    return is_data and name not in _NOT_ASKED and not name.startswith("_")


def _field(parameter: inspect.Parameter) -> dict[str, Any]:
    """A hint is read as text, since it may be one. A text default is not shown: it may be a key."""
    default, hint = parameter.default, parameter.annotation
    is_required = default is parameter.empty
    if hint is parameter.empty:
        hint = "Any" if is_required or default is None else type(default)
    text = hint if isinstance(hint, str) else inspect.formatannotation(hint)
    text = re.sub(r"^Optional\[(.*)\]$", r"\1", text.removesuffix(" | None"))
    choices = _choices(text)
    kind = "choice" if choices else "any" if text == "Any" else _KINDS.get(text, "json")
    is_shown = isinstance(default, int | float) or (choices and isinstance(default, str))
    return {
        "name": parameter.name,
        "kind": kind,
        "type": one_line(text),
        "choices": choices,
        "required": is_required,
        "default": json.dumps(default, ensure_ascii=False) if is_shown else None,
    }


def _choices(hint: str) -> list[str]:
    if listed := re.fullmatch(r"(?:\w+\.)?Literal(\[.*\])", hint):
        with suppress(ValueError, SyntaxError):
            values = ast.literal_eval(listed[1])
            return values if all(isinstance(value, str) for value in values) else []
    return []
