"""What a piece of compiled code does and which names it uses, whatever its lines and comments."""

from __future__ import annotations

import dis
import functools
import hashlib
from types import CodeType
from typing import Any, NamedTuple

_GLOBALS = frozenset({"LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"})
_CELLS = frozenset({"LOAD_DEREF", "LOAD_CLASSDEREF", "LOAD_FROM_DICT_OR_DEREF"})
_ATTRIBUTES = frozenset({"LOAD_ATTR", "LOAD_METHOD"})
_STORES = frozenset({"STORE_GLOBAL", "STORE_DEREF", "STORE_ATTR", "STORE_SUBSCR", "STORE_SLICE"})
APPENDS = frozenset({"append", "appendleft", "extend", "add", "put", "put_nowait", "write"})


class Use(NamedTuple):
    """A variable with the attributes that follow it, as in `rates.tax`.

    One that `is_target` is only assigned to, as in `calls += 1` or `counts[name] += 1`.
    """

    is_global: bool
    path: tuple[str, ...]
    is_target: bool


class Reading(NamedTuple):
    digest: str
    digests: frozenset[str]  # With those of the functions inside it.
    uses: tuple[Use, ...]
    imports: tuple[tuple[str, int], ...]  # Each module that it imports, with the number of dots.
    names: frozenset[str]
    attributes_read: frozenset[str]
    attributes_logged: frozenset[str]  # Appended or added to.


@functools.lru_cache(maxsize=4096)
def read(code: CodeType) -> Reading:
    inner = [read(constant) for constant in code.co_consts if type(constant) is CodeType]
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    # An assignment's target begins where the instruction that stores into it does.
    targets = {_start(step) for step in steps if step.opname in _STORES} - {None}
    uses, imports, got, logged = [], [], set[str](), set[str]()
    for at, step in enumerate(steps):
        if step.opname in _GLOBALS or step.opname in _CELLS:
            path = (step.argval, *_attributes(steps, at + 1))
            uses.append(Use(step.opname in _GLOBALS, path, _start(step) in targets))
        elif step.opname in ("STORE_GLOBAL", "STORE_DEREF"):
            uses.append(Use(step.opname == "STORE_GLOBAL", (step.argval,), True))
        elif step.opname in _ATTRIBUTES:
            after = _attributes(steps, at + 1)
            is_logged = _start(step) in targets or (len(after) == 1 and after[0] in APPENDS)
            (logged if is_logged else got).add(step.argval)
        elif step.opname == "IMPORT_NAME":
            imports.append((step.argval, steps[at - 2].argval))
    shape = (code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount, code.co_flags)
    names = (code.co_names, code.co_varnames, code.co_freevars, code.co_cellvars)
    text = ascii((code.co_code, code.co_exceptiontable, shape, names, _constant(code.co_consts)))
    return Reading(
        digest := hashlib.sha256(text.encode()).hexdigest(),
        frozenset([digest]).union(*(each.digests for each in inner)),
        tuple(dict.fromkeys([*uses, *(use for each in inner for use in each.uses)])),
        (*imports, *(module for each in inner for module in each.imports)),
        frozenset(code.co_names).union(*(each.names for each in inner)),
        frozenset(got).union(*(each.attributes_read for each in inner)),
        frozenset(logged).union(*(each.attributes_logged for each in inner)),
    )


def _start(step: dis.Instruction) -> tuple[int | None, int] | None:
    place = step.positions
    return None if not place or place.col_offset is None else (place.lineno, place.col_offset)


def _attributes(steps: list[dis.Instruction], at: int) -> list[str]:
    end = at
    while steps[end].opname in _ATTRIBUTES:
        end += 1
    return [step.argval for step in steps[at:end]]


def _constant(value: Any) -> Any:
    if type(value) is tuple:
        return [*map(_constant, value)]
    if type(value) is frozenset:  # Its order differs from one process to the next.
        return ("set", sorted(ascii(_constant(member)) for member in value))
    return ("code", read(value).digest) if type(value) is CodeType else value
