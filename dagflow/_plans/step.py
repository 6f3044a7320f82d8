"""One step of a plan: its fields, its references to other steps, and the spelling of its names."""

from __future__ import annotations

import json
import keyword
import unicodedata
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, JsonValue, model_validator

from dagflow._values.files import captioned

VERSION = 3  # Of the plan file.
MAX_STEPS = 10_000
MAX_SIZE = 4_000_000  # Characters.
MAX_VOTES = 100
MAX_ITEMS = 1000  # For one step with `each`.
GOAL = "goal"  # The name of the goal among a step's `inputs`.


class Step(BaseModel):
    """One piece of work: a `prompt` for a worker, or a direct call of a `tool` with `arguments`.

    It waits for the steps that it `needs`, and a worker gets their results. `inputs` names the
    material that it gets too, such as "goal". An argument may be `{"$from": id, "path": "0.name"}`,
    which stands for a result or a part of it. An argument or the prompt may also be text with
    references in it, `{"$text": ["Hello, ", {"$from": id}]}`. With `each`, the step runs once for
    every item of that step's list, and that step's id then stands for the item.

    A prompt goes to the named `worker`, or else to one with the `skills`. If an `optional` step
    fails, those that need it still run. `priority` is 0 to 10, higher first, and `estimate` is
    seconds. `votes` asks for that many independent answers and keeps the commonest.

    With `plan`, the prompt is for the planner, which then adds steps or drops unfinished ones. A
    step that needs such a step waits for those that it adds, and gets their results.
    """

    model_config = ConfigDict(extra="forbid", validate_assignment=True, allow_inf_nan=False)

    id: str = Field(min_length=1)
    prompt: str | dict[Literal["$text"], list[JsonValue]] = ""
    needs: list[str] = []
    worker: str | None = None
    skills: list[str] = []
    optional: bool = False
    priority: int | None = Field(default=None, ge=0, le=10)
    estimate: float | None = Field(default=None, ge=0)
    votes: int = Field(default=1, ge=1, le=MAX_VOTES)
    inputs: list[str] | None = None
    tool: str | None = Field(default=None, min_length=1)
    arguments: dict[str, JsonValue] = {}
    each: str | dict[str, str | int] | None = None
    plan: bool = False

    @model_validator(mode="after")
    def _has_work(self) -> Self:
        if not (
            self.tool or (self.prompt.strip() if isinstance(self.prompt, str) else self.prompt)
        ):
            raise ValueError("a step needs a prompt with some text, or a tool")
        return self


# How a step names another's result: `{"$from": "towns", "path": "0.name"}`. Only an object with
# that key is a reference. Text is always only text, so text with references in it is an object too:
# `{"$text": ["That is ", {"$from": "fare"}, " euros"]}`.

FROM, TEXT = "$from", "$text"
Reference = dict[str, Any]
_MOST_SHOWN = 200  # Characters of one argument.


def is_reference(value: Any) -> bool:
    return isinstance(value, dict) and FROM in value


def is_text(value: Any) -> bool:
    """Only with a list, since a MongoDB query has a `$text` too."""
    return isinstance(value, dict) and value.keys() == {TEXT} and isinstance(value[TEXT], list)


def texts_in(value: Any) -> Iterator[list[Any]]:
    """The parts of each text that has references in it."""
    if is_text(value):
        yield value[TEXT]
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from texts_in(item)


def references_in(value: Any) -> Iterator[Reference]:
    if is_reference(value):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from references_in(item)


def replaced(
    value: Any, replace: Callable[[Reference], Any], join: Callable[[list[Any]], str] | None = None
) -> Any:
    """`value` with something else in the place of each reference, and each text's parts joined."""
    if is_reference(value):
        return replace(value)
    if join and is_text(value):
        return join(replaced(value[TEXT], replace))
    if isinstance(value, dict):
        return {key: replaced(item, replace, join) for key, item in value.items()}
    return [replaced(item, replace, join) for item in value] if isinstance(value, list) else value


def name_in(reference: Reference) -> str:
    return str(reference.get(FROM))


def path_in(reference: Reference) -> str:
    return "" if (path := reference.get("path")) is None else str(path)


def list_of(step: Step) -> Reference:
    """Where a step with `each` finds its items."""
    return step.each if isinstance(step.each, dict) else {FROM: step.each}


def references_of(step: Step) -> list[Reference]:
    lists = [] if step.each is None else [list_of(step)]
    return [*lists, *references_in(step.arguments), *references_in(step.prompt)]


def sources_of(step: Step) -> list[str]:
    """The steps and inputs that it refers to."""
    return [*dict.fromkeys(map(name_in, references_of(step)))]


def needs_of(step: Step) -> list[str]:
    """All the steps that it waits for: those it lists, and those it refers to."""
    steps = (name for name in sources_of(step) if name not in (step.inputs or ()))
    return [*dict.fromkeys([*step.needs, *steps])]


def dependents_of(steps: Mapping[str, Step], ids: Iterable[str]) -> set[str]:
    """These, and all the steps that wait for any of them."""
    found, followers = [*dict.fromkeys(ids)], dict[str, list[str]]()
    for step in steps.values() if found else ():
        for need in needs_of(step):
            followers.setdefault(need, []).append(step.id)
    for id in found:
        found += followers.pop(id, ())
    return {*found}


def template(text: Any) -> str:
    """A prompt or other text, with any references in it shown as `{fare.euros}`."""
    parts = text[TEXT] if is_text(text) else [text]
    return "".join(f"{{{dotted(part)}}}" if is_reference(part) else str(part) for part in parts)


def dotted(reference: Reference) -> str:
    return ".".join(filter(None, (name_in(reference), path_in(reference))))


def call_text(tool: str, arguments: dict[str, Any], *, whole: bool = False) -> str:
    """As in `population(town="Arn")`, or `population(town=towns.0)` for a reference."""

    def shown(value: Any) -> str:
        if is_reference(value):
            return dotted(value)
        data = template(value) if is_text(value) else captioned(value)
        text = "f" * is_text(value) + json.dumps(data, ensure_ascii=False)
        return text if whole or len(text) <= _MOST_SHOWN else text[:_MOST_SHOWN] + "…"

    return f"{tool}({', '.join(f'{name}={shown(value)}' for name, value in arguments.items())})"


def text_of(step: Step, *, whole: bool = False) -> str:
    """What a step does, for a person or a model to read."""
    text = call_text(step.tool, step.arguments, whole=whole) if step.tool else template(step.prompt)
    return text if step.each is None else f"for each of {name_in(list_of(step))}: {text}"


def aliases(names: Iterable[str], reserved: Collection[str] = ()) -> dict[str, str]:
    """The names by their spellings, in order. One that is a free identifier keeps its own."""
    spellings = {name: _spelling(name) for name in names}
    own = {name for name in spellings if spellings[name] == name and name not in reserved}
    taken = {*own, *reserved}
    found = {}
    for name, alias in spellings.items():
        while name not in own and alias in taken:
            alias += "_"
        taken.add(alias)
        found[alias] = name
    return found


def _spelling(name: str) -> str:
    # Python normalises identifiers as it reads them.
    letters = unicodedata.normalize("NFKC", name)
    if not letters.isidentifier():
        letters = "_".join("".join(c if f"_{c}".isidentifier() else " " for c in letters).split())
    letters = letters if letters.isidentifier() else f"_{letters}"
    return f"{letters}_" if keyword.iskeyword(letters) else letters
