"""Changes all the library's own words to a model, as a later release might."""

import importlib
import re

from tests.support.cli import ROOT

_FIELD = re.compile(r"((?<!\{)\{\w+(?:!r)?\})")
# Models write this marker and the library reads it, so it is a protocol and not wording.
_KEPT = {"BLOCKED"}


def reword_prompts(monkeypatch, *, reorder=False):
    """Reword every template, and replace the planner's examples. Call it before making agents.

    With `reorder`, each template's fields also come in the opposite order.
    """
    for path in (ROOT / "dagflow").rglob("*prompts.py"):
        module = importlib.import_module(".".join(path.relative_to(ROOT).with_suffix("").parts))
        for name, value in list(vars(module).items()):
            if name == "EXAMPLE_PLANS":
                monkeypatch.setattr(module, name, {"Boil an egg.": '{"steps": ["Boil it."]}'})
            elif name.isupper() and name not in _KEPT:
                monkeypatch.setattr(module, name, _reworded(value, reorder))


def _reworded(template, reorder):
    parts = _FIELD.split(template)
    parts[::2] = [literal.swapcase().replace(":", " =") for literal in parts[::2]]
    if reorder:
        parts[1::2] = reversed(parts[1::2])
    return f"Kindly {''.join(parts)} (thanks)"
