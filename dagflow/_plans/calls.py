"""Reads a plan that is written as Python calls. It is parsed with `ast`, and never run.

    tea = researcher("Find the caffeine in tea")
    sizes = [population(town=t) for t in towns(region="North")]

Each call becomes a step, and each use of its name a reference. An expression's value here is JSON
data with references in it. Any Python that a step cannot hold is refused by name.
"""

from __future__ import annotations

import ast
import math
import re
import textwrap
import warnings
from collections import ChainMap
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from dagflow._errors import PlanError
from dagflow._plans.step import (
    FROM,
    GOAL,
    MAX_SIZE,
    MAX_STEPS,
    TEXT,
    Reference,
    Step,
    aliases,
    is_reference,
    is_text,
    name_in,
    path_in,
    references_in,
)
from dagflow._plans.validation import suggestion

AFTER = "after"  # The keyword for steps that a call only waits for.
PLAN, DROP = "plan", "drop"  # A team's own worker or tool of such a name goes first.
MAX_LENGTH = 500_000  # Characters.
MAX_DEPTH = 30
_MOST_PROBLEMS = 20
_PART_SIZE = 8  # What one value counts towards `MAX_SIZE`, besides its text.
_SOURCE = "<plan>"
_JSON_WORDS = {"true": True, "false": False, "null": None}
_FENCED = re.compile(r"^[ \t]*```[^\n`]*\n(.*?)(^[ \t]*```|\Z)", re.M | re.S)
_CALL = re.compile(r"^[ \t]*+(?:\w++[ \t]*+=[ \t]*+)?\[?\w++\(", re.M)
_TO_LOOP = "write name = [call(parameter=item) for item in items]"
_TO_COMPUTE = 'pass a result as it is, or put it in text as f"… {name}"'
_REFUSED: dict[tuple[type[ast.AST], ...], str] = {
    (ast.Import, ast.ImportFrom): "an import; the listed functions need none",
    (ast.BinOp, ast.BoolOp, ast.UnaryOp, ast.Compare, ast.AugAssign): f"an operator; {_TO_COMPUTE}",
    (ast.For, ast.While, ast.AsyncFor): f"a loop; {_TO_LOOP}",
    (ast.DictComp, ast.SetComp, ast.GeneratorExp): f"this kind of comprehension; {_TO_LOOP}",
    (ast.If, ast.IfExp, ast.Match): "a condition; write only the calls to make",
    (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda): (
        "a definition; write only the calls to make"
    ),
    (ast.Slice,): "a slice; pick one item, as in name[0]",
    (ast.Starred,): "unpacking with *; give each argument on its own",
}

# A backslash in a model's text, as in "C:\data", is no cause for a warning.
warnings.filterwarnings("ignore", module=re.escape(_SOURCE))


class Unreadable(ValueError):
    """What is wrong with one statement, and the fix."""


class _Item(dict[str, Any]):
    """A reference to the item of a list, inside a comprehension. `whole` refers to the list."""

    def __init__(self, reference: Reference, whole: Reference) -> None:
        super().__init__(reference)
        self.whole = whole


@dataclass(frozen=True, slots=True)
class Vocabulary:
    """What a team offers a plan. `finish` checks a step against earlier ones, and tidies it."""

    tools: Mapping[str, Sequence[str]]  # Each with its parameters, in order.
    workers: Collection[str]
    inputs: Sequence[str]
    finish: Callable[[Step, Mapping[str, Step]], Step]
    kept: Mapping[str, Step] = field(default_factory=dict)

    @property
    def names(self) -> dict[str, str]:
        """The inputs and kept steps, by their spellings."""
        return aliases([*self.inputs, *self.kept])


def has_calls(text: str) -> bool:
    """Only a comment is a plan too: one with nothing left to do."""
    lines = filter(None, map(str.strip, text.split("\n")))
    return bool(_CALL.search(text) or (text.strip() and all(line[0] == "#" for line in lines)))


def statements_in(code: str) -> list[ast.stmt]:
    if len(code) > MAX_LENGTH:
        raise PlanError(f"the calls are longer than {MAX_LENGTH:,} characters; write a JSON plan")
    try:
        return ast.parse(textwrap.dedent(code), _SOURCE).body
    except SyntaxError as error:
        problem = f"line {error.lineno or 1}: {error.msg}"
    except (ValueError, RecursionError, MemoryError):
        problem = "the calls are nested too deeply, or hold a character that is not text"
    raise PlanError(f'{problem}; write each step as name = function(parameter="value")')


def _code_in(text: str) -> str:
    """Without any prose around its fence, but with the same line numbers."""
    blocks = [block for block in _FENCED.finditer(text) if _CALL.search(block[1])]
    if len(blocks) > 1:  # A correction would run twice, and a second half not at all.
        raise PlanError("the calls are in several code blocks; write the whole plan in one")
    if not blocks or _CALL.search(_FENCED.sub("", text)):
        return re.sub(r"(?m)^[ \t]*```\w*[ \t]*$", "", text)
    if not blocks[0][2]:
        raise PlanError("the plan is cut off: its code fence is never closed")
    return "\n" * text.count("\n", 0, blocks[0].start(1)) + blocks[0][1]


class CallReader:
    """Turns statements into `steps`, one at a time, so that a growing reply can be followed.

    With no vocabulary, a call that begins with a prompt is for a worker, any other is of a tool,
    and a name that is never assigned is an input.
    """

    def __init__(self, vocabulary: Vocabulary | None = None) -> None:
        self.steps: dict[str, Step] = {}
        self.goal = ""  # The text that was assigned to that name, if any.
        self.dropped: list[str] = []
        self._team = vocabulary
        self._known = dict(vocabulary.kept) if vocabulary else {}
        self._unclaimed: dict[str, list[str]] = {}  # Kept steps, by the work that they do.
        for step in self._known.values():
            self._unclaimed.setdefault(_work(step), []).append(step.id)
        self._inputs = {*vocabulary.inputs} if vocabulary else {GOAL}
        given = vocabulary.names if vocabulary else {GOAL: GOAL}
        self._values = ChainMap[str, Any]({alias: {FROM: name} for alias, name in given.items()})
        self._assigned: set[str] = set()
        self._failed: set[str] = set()  # Names whose lines were wrong.
        self._numbers: dict[str, int] = {}
        self._room = MAX_SIZE
        self._line = 0
        self._on_line: list[str] = []  # The steps of this line, which wait at each semicolon.
        self._before: list[str] = []
        self._in_statement: dict[str, str] = {}

    def read(self, text: str) -> list[str]:
        """Read a whole plan, and give its problems."""
        statements, problems = statements_in(_code_in(text.lstrip("\n"))), []
        self._assigned = {name for statement in statements for name in _targets(statement)}
        for statement in statements:
            try:
                self.add(statement)
            except Unreadable as error:
                self._failed.update(_targets(statement))
                problems += [f"line {statement.lineno}: {error}"] if error.args else []
            if len(problems) == _MOST_PROBLEMS:
                break
        return problems

    def add(self, statement: ast.stmt) -> None:
        """A statement that is wrong adds none of its steps."""
        before = len(self.steps)
        try:
            self._add_statement(statement)
        except (Unreadable, PlanError):
            while len(self.steps) > before:
                self.steps.popitem()
            raise

    def _add_statement(self, statement: ast.stmt) -> None:
        if statement.lineno != self._line or not statement.col_offset:
            self._on_line = []
        self._line, self._before = statement.end_lineno or 0, [*self._on_line]
        self._in_statement = {}
        if isinstance(statement, ast.Assign | ast.AnnAssign) and statement.value:
            if len(names := _targets(statement)) != 1:
                raise Unreadable("assign to one plain name, as in name = function(...)")
            value = self._value(statement.value, 0, names[0])
            if names == [GOAL] and isinstance(value, str):
                self.goal = value
            else:
                self._values[names[0]] = value
            self._failed.discard(names[0])
        elif not isinstance(statement, ast.Expr):
            raise _refusal(statement)
        elif _callee(statement.value) == "print" and not self._offers("print"):
            self._print(statement.value)
        elif _callee(statement.value) == DROP and self._team and not self._offers(DROP):
            self._drop(statement.value, self._team.kept)
        else:
            self._value(statement.value, 0)

    def _offers(self, name: str | None) -> bool:
        return bool(self._team and (name in self._team.tools or name in self._team.workers))

    def _drop(self, call: Any, kept: Collection[str]) -> None:
        values = [self._value(argument, 1) for argument in call.args]
        ids = [name_in(v) if is_reference(v) else v for v in values]
        if call.keywords or not all(isinstance(id, str) and id in kept for id in ids):
            raise Unreadable("drop takes the names of steps that are already in the plan")
        self.dropped += ids

    def _print(self, call: ast.AST) -> None:
        """Nothing is printed, but a call among the arguments is still a step."""

        def is_step(node: ast.AST) -> bool:
            if isinstance(node, ast.ListComp):
                node = node.elt
            name = _callee(node)
            return name is not None and (self._team is None or self._offers(name))

        unseen = [*ast.iter_child_nodes(call)][::-1]
        while unseen:
            if is_step(node := unseen.pop()):
                self._value(node, 0)
            else:
                unseen += [*ast.iter_child_nodes(node)][::-1]

    # Expressions

    def _value(self, node: ast.AST, depth: int, name: str | None = None) -> Any:
        """`name` is what the value is assigned to, which a step takes as its id."""
        self._spend(_PART_SIZE, depth)
        depth += 1
        match node:
            case ast.Constant(value):
                return self._constant(value)
            case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() as number)):
                return self._constant(-number)
            case ast.Name(word):
                return self._named(word, depth)
            case ast.List(items) | ast.Tuple(items):
                return [self._value(item, depth) for item in items]
            case ast.Dict(keys, items):
                words = [key and self._value(key, depth) for key in keys]
                if FROM in words or TEXT in words or not all(type(w) is str for w in words):
                    raise Unreadable(f"a dict's keys must be text, and not {FROM} or {TEXT}")
                if len({*words}) < len(words):
                    raise Unreadable("a dict has one key twice; keep one")
                return {w: self._value(item, depth) for w, item in zip(words, items, strict=True)}
            case ast.JoinedStr(parts):
                return _joined([self._value(part, depth) for part in parts])
            case ast.FormattedValue(inner, conversion, layout):
                if layout or conversion not in (-1, ord("s")):
                    raise Unreadable("a plan cannot hold a format; write just {name} in the text")
                return self._value(inner, depth)
            case ast.Attribute(owner, key):
                return _part(self._value(owner, depth), key)
            case ast.Subscript(owner, index):
                return _part(self._value(owner, depth), self._value(index, depth))
            case ast.ListComp():
                return self._for_each(node, depth, name)
            case ast.Call(ast.Name(callee)):
                return self._call(callee, node, depth, name)
            case ast.Call():
                raise Unreadable(f"a plan cannot hold a method call; {_TO_COMPUTE}")
        raise _refusal(node)

    def _spend(self, size: int, depth: int = 0) -> None:
        """Names and comprehensions can repeat a value, so a short text may hold a huge plan."""
        self._room -= size
        if self._room < 0 or len(self.steps) > MAX_STEPS:
            raise PlanError(
                f"the plan comes to more than {MAX_STEPS:,} steps or {MAX_SIZE:,} characters; "
                "split it"
            )
        if depth > MAX_DEPTH:
            raise Unreadable(f"it is nested more than {MAX_DEPTH} levels deep; split it into lines")

    def _constant(self, value: Any) -> Any:
        if isinstance(value, str):
            self._spend(len(value))
            if re.search("[\ud800-\udfff]", value):
                raise Unreadable("the text holds half of a character, such as \\ud83d; remove it")
        elif not (
            value is None
            or (isinstance(value, int) and value.bit_length() < 1000)
            or (isinstance(value, float) and math.isfinite(value))
        ):
            raise Unreadable("a value must be text, an ordinary number, True, False or None")
        return value

    def _named(self, name: str, depth: int) -> Any:
        if name in self._failed:
            raise Unreadable  # Its own line has been reported.
        if name in self._values:
            self._weigh(self._values[name], depth)
            return self._values[name]
        if name in _JSON_WORDS:
            return _JSON_WORDS[name]
        if self._team is None and name not in self._assigned:
            self._inputs.add(name)
            return {FROM: name}
        hint = suggestion(name, self._values) or "; assign it first, or put text in quotes"
        raise Unreadable(f"{name[:80]!r} is not set by an earlier line{hint}")

    def _weigh(self, value: Any, depth: int) -> None:
        self._spend(_PART_SIZE + (len(value) if isinstance(value, str) else 0), depth)
        if isinstance(value, dict | list):
            for part in [*value, *value.values()] if isinstance(value, dict) else value:
                self._weigh(part, depth + 1)

    def _for_each(self, node: ast.ListComp, depth: int, name: str | None) -> Any:
        loop, *more = node.generators
        if more or loop.ifs or loop.is_async or not isinstance(loop.target, ast.Name):
            raise Unreadable(f"a comprehension has one name, one `for` and no `if`; {_TO_LOOP}")
        source, variable = self._value(loop.iter, depth), loop.target.id

        def element(item: Any, name: str | None) -> Any:
            outer, self._values = self._values, self._values.new_child({variable: item})
            try:
                return self._value(node.elt, depth, name)
            finally:
                self._values = outer

        if isinstance(source, list):
            return [element(item, name) for item in source]
        if not is_reference(source) or isinstance(source, _Item):
            raise Unreadable("a comprehension must run over a list, or over a step's result")
        result = element(_Item({FROM: name_in(source)}, source), name)
        if not (isinstance(result, _Item) and isinstance(node.elt, ast.Call)):
            raise Unreadable(f"a comprehension must make one call with its item; {_TO_LOOP}")
        return result.whole

    # Calls

    def _call(self, callee: str, node: ast.Call, depth: int, name: str | None) -> Reference:
        team = self._team
        is_planning = callee == PLAN and not self._offers(PLAN)
        if team and not (is_planning or self._offers(callee)):
            offered = [*team.workers, *team.tools]
            hint = suggestion(callee, offered) or "; call only the listed ones"
            raise Unreadable(f"there is no function {callee[:80]!r}{hint}")
        words = [keyword.arg or "" for keyword in node.keywords]
        if "" in words or len({*words}) < len(words):
            raise Unreadable("give each argument once and by its name, with no **")
        values = [self._value(argument, depth) for argument in node.args]
        named = {w: self._value(k.value, depth) for w, k in zip(words, node.keywords, strict=True)}
        parameters = team.tools.get(callee) if team else None
        after = [] if AFTER in (parameters or ()) else named.pop(AFTER, [])
        references = [*references_in([values, [*named.values()], after])]
        if parameters is not None or (team is None and not values):
            fields: dict[str, Any] = {
                "tool": callee,
                "arguments": _bound(callee, parameters or (), values, named),
            }
            given = after
        else:
            prompt, given = _prompt(callee, values, named)
            fields = {"prompt": prompt, **({"plan": True} if is_planning else {"worker": callee})}
            given = [given, after]
        needs = [*self._before, *map(name_in, references_in(given))]
        self._spend(_PART_SIZE * len(needs))
        inputs = [n for n in map(name_in, references) if n in self._inputs]
        each = _list_among(references)
        edges = {
            "id": self._free_id(name),
            "needs": [*dict.fromkeys(need for need in needs if need not in self._inputs)],
            "inputs": [*dict.fromkeys(inputs)] or None,
            "each": each and (each if path_in(each) else name_in(each)),
        }
        step = Step.model_validate(edges | fields)
        whole = {FROM: self._add_step(team.finish(step, self._known) if team else step, name)}
        return _Item(whole, whole) if each else whole

    def _add_step(self, step: Step, name: str | None) -> str:
        """The id of the step that makes this call, which may be made already."""
        work = _work(step)
        if work not in self._in_statement:
            # Asked for the rest of a plan, a model often writes all of it again.
            if kept := self._unclaimed.get(work):
                step = self._known[kept.pop(kept.index(name) if name in kept else 0)]
            else:
                self.steps[step.id] = self._known[step.id] = step
            self._in_statement[work] = step.id
            self._on_line.append(step.id)
        return self._in_statement[work]

    def _free_id(self, name: str | None) -> str:
        def is_free(id: str) -> bool:
            return id not in self._known and id not in self._inputs

        if name is not None and is_free(name):
            return name
        stem = "step" if name is None else f"{name}_"
        number = self._numbers.get(stem, 1 if name is None else 2)
        self._numbers[stem] = next(n for n in count(number) if is_free(f"{stem}{n}"))
        return f"{stem}{self._numbers[stem]}"


def _targets(statement: ast.stmt) -> list[str]:
    match statement:
        case ast.Assign([ast.Name(name)]) | ast.AnnAssign(ast.Name(name)):
            return [name]
    return []


def _callee(node: ast.AST) -> str | None:
    return node.func.id if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) else None


def _refusal(node: ast.AST) -> Unreadable:
    found = (what for kinds, what in _REFUSED.items() if isinstance(node, kinds))
    other = f"Python's {type(node).__name__}; write only the calls to make"
    return Unreadable(f"a plan cannot hold {next(found, other)}")


def _work(step: Step) -> str:
    return step.model_dump_json(exclude={"id", "inputs"})


def _joined(values: list[Any]) -> Any:
    """Plain text or, if any of the values is a reference, text with references in it."""
    parts: list[Any] = []
    for value in values:
        if isinstance(value, dict | list) and not (is_reference(value) or is_text(value)):
            raise Unreadable("a list or dict cannot stand in text; name its items one by one")
        parts += value[TEXT] if is_text(value) else [value if is_reference(value) else str(value)]
    return {TEXT: parts} if any(map(is_reference, parts)) else "".join(parts)


def _part(value: Any, key: Any) -> Any:
    if type(key) not in (str, int):
        raise Unreadable("an index must be a whole number or text, as in name[0]")
    if is_reference(value):
        path = ".".join(filter(None, [path_in(value), str(key)]))
        inner = {FROM: name_in(value), "path": path}
        return _Item(inner, value.whole) if isinstance(value, _Item) else inner
    try:
        if isinstance(value, dict | list) and not is_text(value):
            return value[key]
    except (LookupError, TypeError):
        pass
    raise Unreadable(f"that value has no part {key!r:.80}")


def _bound(
    tool: str, parameters: Sequence[str], values: list[Any], named: dict[str, Any]
) -> dict[str, Any]:
    if len(values) > len(parameters) or not named.keys().isdisjoint(parameters[: len(values)]):
        raise Unreadable(f"give the arguments of {tool} by name: {', '.join(parameters) or 'none'}")
    return dict(zip(parameters, values, strict=False)) | named


def _prompt(worker: str, values: list[Any], named: dict[str, Any]) -> tuple[Any, list[Any]]:
    """A worker's prompt, and the results and inputs that it is given."""
    if "prompt" in named:
        values = [named.pop("prompt"), *values]
    first = values[0] if values else None
    asked = isinstance(first, _Item) or first == {FROM: GOAL}
    if not (asked or is_text(first) or (isinstance(first, str) and first.strip())):
        raise Unreadable(f'begin with what to do, as in {worker}("Check this.", result)')
    parts, given = [first], []
    for label, value in [*(("", value) for value in values[1:]), *named.items()]:
        for each in value if isinstance(value, list) else [value]:
            if is_reference(each):
                given.append(each)
            else:  # A step has no other place for a plain value.
                parts += [f"\n{label}: " if label else "\n", each]
    return _joined(parts), given


def _list_among(references: list[Reference]) -> Reference | None:
    """The list for whose items a call with these references is made."""
    items = [reference for reference in references if isinstance(reference, _Item)]
    if not items:
        return None
    whole = items[0].whole
    # Inside a step, the name of its list stands for the item, so it can mean nothing else.
    others = (reference for reference in references if not isinstance(reference, _Item))
    if any(item.whole != whole for item in items) or name_in(whole) in map(name_in, others):
        raise Unreadable(
            "a call in a comprehension takes either the item or a result that was made from it, "
            "and no other part of the list's step"
        )
    return whole
