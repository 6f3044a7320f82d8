"""Changes all the library's own words to a model, as a later release might."""

import importlib
import inspect
import re
import sys
from contextlib import contextmanager

import pytest

import dagflow
from dagflow import models, workers
from tests.support.cli import ROOT

_FIELD = re.compile(r"((?<!\{)\{\w+(?:!r)?\})")
_BUILT_ON_THE_ENGINE = tuple(
    f"dagflow.{name}"
    for name in ("_prompting", "_tools", "_agents", "_teams", "patterns", "workers")
)
# Models write this marker and the library reads it, so it is a protocol and not wording.
_KEPT = {"BLOCKED"}


def reword_prompts(monkeypatch, *, reorder=False):
    """Reword every template, and replace the planner's examples. Call it before making agents.

    With `reorder`, each template's fields also come in the opposite order.
    """
    for path in (ROOT / "dagflow").rglob("*prompts.py"):
        module = importlib.import_module(".".join(path.relative_to(ROOT).with_suffix("").parts))
        for name, value in list(vars(module).items()):
            if name == "EXAMPLE_ANSWERS":
                monkeypatch.setattr(module, name, {"Boil an egg.": ("boil() = 1", "Boiled.")})
            elif name.startswith("EXAMPLE_") and isinstance(value, dict):
                monkeypatch.setattr(module, name, {"Boil an egg.": '{"steps": ["Boil it."]}'})
            elif name.startswith("EXAMPLE_NEXT_"):
                monkeypatch.setattr(module, name, [("- egg: Boil it.", "# Done")])
            elif name.isupper() and name not in _KEPT:
                monkeypatch.setattr(module, name, _reworded(value, reorder))


@contextmanager
def changed_library():
    """Every prompt is reworded, and each private class and function of agents has another name."""
    public = {name for m in (dagflow, models, workers) for name in m.__all__} | {"TestResult"}
    modules = [m for name, m in sys.modules.items() if name.startswith(_BUILT_ON_THE_ENGINE)]
    ours = [
        thing
        for module in modules
        for thing in vars(module).values()
        if getattr(thing, "__module__", None) == module.__name__
    ]
    ours += [member for kind in filter(inspect.isclass, ours) for member in vars(kind).values()]
    names = {
        thing: (thing.__name__, thing.__qualname__)
        for thing in ours
        if (inspect.isclass(thing) or inspect.isfunction(thing)) and thing.__name__ not in public
    }
    with pytest.MonkeyPatch.context() as monkeypatch:
        reword_prompts(monkeypatch)
        try:
            for thing, (name, qualified) in names.items():
                thing.__name__, thing.__qualname__ = f"{name}_renamed", f"{qualified}_renamed"
            yield
        finally:
            for thing, (name, qualified) in names.items():
                thing.__name__, thing.__qualname__ = name, qualified


def _reworded(template, reorder):
    parts = _FIELD.split(template)
    parts[::2] = [literal.swapcase().replace(":", " =") for literal in parts[::2]]
    if reorder:
        parts[1::2] = reversed(parts[1::2])
    return f"Kindly {''.join(parts)} (thanks)"
