"""The calls that a team's planner may write, as a grammar in llama.cpp's GBNF.

It allows only real functions, parameters and fields. It cannot remember which names a reply has
assigned, or to what, so the reader still checks each line.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterable

from dagflow._plans.step import aliases
from dagflow._teams.routing import Roster
from dagflow._teams.schemas import SCALARS, Shape

# Each rule of a value takes a result too. llama.cpp refuses a grammar with many counted repeats.
_RULES = r"""
next ::= "\n" line
step ::= call | "[" call " for " name " in " result "]" | name part{1,3}
result ::= (name | call) part{0,3}
remark ::= "# " [^\n]+ "\n"
word ::= [a-z] [a-zA-Z0-9_]{0,39}
after ::= "after=" (name | "[" name (", " name)* "]")
escape ::= "\\" ["\\n]
quoted ::= "\"" ([^"\\\n] | escape)* "\""
slot ::= "{" name part{0,3} "}"
template ::= "f\"" ([^"\\\n{}] | escape | slot)+ "\""
foreign ::= "f"? "\"" [^\x00-\u024F] ([^"\\\n] | escape)* "\""
numbered ::= "step" [1-9] [0-9]?
digits ::= "0" | [1-9] [0-9]*
string ::= quoted | template | result
integer ::= "-"? digits | result
number ::= "-"? digits ("." [0-9]+)? | result
boolean ::= "True" | "False" | result
list ::= "[" (any (", " any)*)? "]"
dict ::= "{" (quoted ": " any (", " quoted ": " any)*)? "}"
array ::= list | result
object ::= dict | result
any ::= quoted | template | number | "True" | "False" | "None" | list | dict
"""
_DEEPEST = 6
_MOST_LINES = 100


def grammar(
    roster: Roster,
    max_steps: int,
    goal: str,
    given: Iterable[str],
    *,
    may_plan: bool = False,
    may_end: bool = False,
    may_drop: Iterable[str] = (),
) -> str:
    """It follows the layout of the examples that this team's planner is shown.

    `given` are the names of the inputs and kept steps.
    It must allow what a model is likely to want. Denied `x = y.field`, say, one repeats y's call.
    """
    toolset = roster.toolset
    calls = [
        f"{_text(f'{alias}(')} {_arguments(toolset.parameters[name])} {_text(')')}"
        for alias, name in toolset.spelt.items()
    ]
    parts = {'"[" "-"? digits "]"': None}
    for result in toolset.results.values():
        parts |= dict.fromkeys(_parts(result))
    lines = f"line next{{0,{min(max_steps, _MOST_LINES) - 1}}}"
    line, names = 'remark (name " = ")? step', ["word", *map(_text, given)]
    if roster.workers:
        # A small model drifts into English, unless its first word is in the goal's script.
        prompt = "foreign" if _is_in_another_script(goal) else "quoted | template"
        workers = _one_of(_text(f"{alias}(") for alias in roster.callees)
        calls.append(f'{workers} ({prompt} | "goal") (", " (quoted | number))* ")"')
        lines, line = f"remark {lines}", 'name " = " step'
    elif not toolset.are_lookups:
        # With names of its own, a model that wants arithmetic makes up one that holds the result.
        line = r'"# " [1-9] [^\n]+ "\n" numbered " = " step'
        names[0] = 'numbered | "item"'
    rules = {"root": rf'"\n"? {lines} ("\n" "# Done"?)?', "line": line, "name": _one_of(names)}
    if may_plan:
        later = r'"plan(" quoted (", " result)+ ")"'
        rules["line"] = line.removesuffix("step") + f"(step | {later})"
    if droppable := [*map(_text, may_drop)]:
        rules["line"] += f' | "drop(" {_one_of(droppable)} ")"'
    if may_end:
        rules["root"] += r' | "\n"? "# Done"'
    rules |= {"call": " | ".join(calls), "part": " | ".join(parts)}
    return "\n".join(f"{name} ::= {rule}" for name, rule in rules.items()) + _RULES


def _is_in_another_script(text: str) -> bool:
    """Whether most of its words are not in Latin letters. Two Chinese characters count as one."""
    return len(re.findall(r"[^\W\x00-\u024f]", text)) > 2 * len(re.findall("[a-zA-Z]+", text))


def _arguments(given: Shape) -> str:
    required, optional = list[str](), list[str]()
    for alias, shape, is_required in given.parameters():
        (required if is_required else optional).append(f"{_text(f'{alias}=')} {_value(shape)}")
    if given.schema.get("additionalProperties") or "properties" not in given.schema:
        optional.append('word "=" any')
    more = f'(", " {_one_of(optional)})* ' * bool(optional) + '(", " after)?'
    if required:
        return ' ", " '.join(required) + f" {more}"
    return f"({_one_of(optional)} {more} | after)?" if optional else "after?"


def _value(shape: Shape) -> str:
    if shape.members:
        return _one_of([*(_text(_python(member)) for member in shape.members), "result"])
    if (kind := shape.without_none.kind) not in (*SCALARS, "array", "object"):
        return "any"
    return f'({kind} | "None")' if shape.choices else kind


def _parts(shape: Shape, depth: int = 0) -> Iterable[str]:
    """The ways to pick a field anywhere inside a result."""
    shape = shape.without_none
    if depth == _DEEPEST or shape.kind in SCALARS:
        return
    if shape.kind == "array":
        yield from _parts(shape.item, depth + 1)
    elif not shape.is_closed:
        yield '"[" quoted "]"'
    for alias, name in aliases(shape.fields).items():
        yield _text(f".{alias}")
        yield from _parts(shape.fields[name], depth + 1)


def _python(value: object) -> str:
    return _text(value) if isinstance(value, str) else repr(value)


def _text(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _one_of(rules: Iterable[str]) -> str:
    return f"({' | '.join(rules)})"
