"""A function's parameters as a JSON schema, and a model's arguments as a call of it."""

from __future__ import annotations

import inspect
import json
import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from inspect import Parameter
from typing import Annotated, Any, NamedTuple, Unpack, get_args, get_origin

import typing_extensions
from pydantic import BaseModel, ConfigDict, Field, PydanticUserError, create_model

from dagflow._errors import GraphError
from dagflow._graph.callables import bound_keywords, open_signature
from dagflow._system import read_signature
from dagflow._tools.hints import Namespace, shape_of
from dagflow._tools.tool import PlainSchema, schema_check

# Moves what a Google, NumPy or Sphinx docstring says of each parameter into the schema. Only those
# entries are cut out. Libraries that parse a whole docstring lose the sections that they do not
# know, and a model may need any of them.

_HEADING = re.compile(r"(?:Keyword |Other )?(?:Args|Arguments|Parameters|Params):?", re.I)
_GOOGLE = re.compile(r"(?:[-*] )?`?(?P<names>\w+)`?\s*(?:\(.*?\))?\s*:\s*(?P<text>.*)")
_NUMPY = re.compile(r"(?P<names>\w+(?:, *\w+)*)(?:\s*:.*)?(?P<text>)")
_SPHINX = re.compile(
    r":(?:(?:param|parameter|arg|argument|key|keyword)|(?P<type>type)) "
    r"(?:[^:]* )?(?P<names>\w+):\s*(?P<text>.*)"
)


class _Entry(NamedTuple):
    names: list[str]
    text: str
    lines: range


def documented(
    docstring: str, schema: dict[str, Any], hidden: Collection[str] = ()
) -> tuple[str, dict[str, Any]]:
    """The rest of the docstring, and the schema. Entries of `hidden` parameters are dropped."""
    lines, properties = docstring.splitlines(), dict(schema.get("properties", {}))
    bare = {n for n, p in properties.items() if isinstance(p, dict) and "description" not in p}
    cut: set[int] = set()
    for heading, whole, entries in _sections(lines):
        for names, text, place in entries:
            if all(name in bare or name in hidden for name in names):
                cut.update(place)
                for name in bare.intersection(names) if text else ():
                    properties[name] = properties[name] | {"description": text}
        if whole and all(at in cut or not lines[at].strip() for at in whole):
            cut.update(heading)
    if not cut:
        return docstring, schema
    rest = "\n".join(line for at, line in enumerate(lines) if at not in cut)
    return re.sub(r"\n{3,}", "\n\n", rest).strip(), schema | {"properties": properties}


def _sections(lines: list[str]) -> Iterator[tuple[range, range, list[_Entry]]]:
    """Each list of parameters: the lines of its heading, those of its body, and its entries."""
    for at, line in enumerate(lines):
        if match := _SPHINX.fullmatch(line.strip()):
            entry = _entry(lines, at, match)
            yield range(0), range(0), [entry._replace(text="") if match["type"] else entry]
        elif _HEADING.fullmatch(line.strip()):
            is_numpy = _is_underlined(lines, at)
            start = end = at + 1 + is_numpy
            entries = []
            while (first := _next_text(lines, end)) is not None:
                match = (_NUMPY if is_numpy else _GOOGLE).fullmatch(lines[first].strip())
                opening = _next_text(lines, start) or first
                if _indent(lines[first]) != _indent(lines[opening]) or _is_underlined(lines, first):
                    break
                entries += [_entry(lines, first, match)] if match else []
                end = _end(lines, first)
            yield range(at, start), range(start, end), entries


def _entry(lines: list[str], at: int, match: re.Match[str]) -> _Entry:
    end = _end(lines, at)
    text = " ".join(" ".join([match["text"], *lines[at + 1 : end]]).split())
    return _Entry(re.findall(r"\w+", match["names"]), text, range(at, end))


def _end(lines: list[str], at: int) -> int:
    """Just past the lines that are indented under this one."""
    end = at + 1
    while (more := _next_text(lines, end)) and _indent(lines[more]) > _indent(lines[at]):
        end = more + 1
    return end


def _next_text(lines: list[str], start: int) -> int | None:
    return next((at for at in range(start, len(lines)) if lines[at].strip()), None)


def _is_underlined(lines: list[str], at: int) -> bool:
    return at + 1 < len(lines) and set(lines[at + 1].strip()) == {"-"}


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


Call = tuple[tuple[Any, ...], dict[str, Any]]

_REST = "**"  # The field that holds what goes to `**kwargs`.
_LEFT_OUT: Any = object()  # The default of a key that is passed only if it is given.
_UNUSABLE = (NameError, SyntaxError, TypeError, ValueError, AttributeError, PydanticUserError)


@dataclass(frozen=True, slots=True)
class Parameters:
    schema: dict[str, Any]
    bind: Callable[[dict[str, Any]], Call]  # Raises ValueError for arguments that do not fit.
    written: Any
    _identity = ()  # It follows from the function.


def from_schema(name: str, fn: Callable[..., Any], schema: dict[str, Any]) -> Parameters:
    from jsonschema import SchemaError, validators

    try:
        validators.validator_for(schema).check_schema(schema)
    except SchemaError as error:
        raise GraphError(
            f"the schema of {name!r} is no JSON schema: {error.json_path}: {error.message}"
        ) from None
    if schema.get("type", "object") != "object":
        raise GraphError(f'the schema of {name!r} describes keywords, so its type is "object"')
    bound = bound_keywords(fn)
    if bound.intersection(properties := schema.get("properties", {})):
        schema = schema | {
            "properties": {key: each for key, each in properties.items() if key not in bound},
            "required": [key for key in schema.get("required", ()) if key not in bound],
        }
    check = schema_check(schema)

    def bind(arguments: dict[str, Any]) -> Call:
        _refuse(bound, arguments)
        check(arguments)
        return (), arguments

    return Parameters(schema, bind, schema)


def from_signature(name: str, fn: Callable[..., Any]) -> Parameters:
    names = Namespace(fn)
    try:
        named, rest = _typed(open_signature(fn), names)
        bound = bound_keywords(fn)
        named = [p for p in named if p.name not in bound]
        model, schema = _model(named, rest, names)
    except _UNUSABLE as error:
        cause = str(error).partition("\n")[0].rstrip(".")
        raise GraphError(
            f"the tool {name!r} needs parameters of types that JSON can hold: {cause}. Bind any "
            "other with functools.partial, or read it from current().deps"
        ) from None
    known = set(schema["properties"])
    takes_positions = _takes_positions(fn)

    def bind(arguments: dict[str, Any]) -> Call:
        if rest is not None:
            _refuse(bound, arguments)
            others = {key: value for key, value in arguments.items() if key not in known}
            arguments = {key: arguments[key] for key in known & {*arguments}} | {_REST: others}
        values = model.model_validate_json(json.dumps(arguments))
        args, kwargs = [], dict(getattr(values, "rest", {}))
        for number, p in enumerate(named):
            value = getattr(values, f"p{number}")
            if p.kind is not p.KEYWORD_ONLY and takes_positions:
                args.append(value)
            elif value is not _LEFT_OUT:
                kwargs[p.name] = value
        return tuple(args), kwargs

    # Defaults count only as there or not, since one may be a key or a client.
    written = [[p.name, shape_of(p.annotation), p.default is p.empty] for p in named]
    return Parameters(schema, bind, written + ([] if rest is None else [[_REST, shape_of(rest)]]))


def _refuse(bound: Collection[str], arguments: dict[str, Any]) -> None:
    """In pydantic's words for an unknown name, which do not give away that this one is known."""
    if taken := next((name for name in arguments if name in bound), None):
        raise ValueError(f"{taken}: Extra inputs are not permitted")


def _typed(signature: inspect.Signature, names: Namespace) -> tuple[list[Parameter], Any]:
    """The named parameters, and the type of any further keywords, or None if none are taken."""
    named, rest = [], None
    for p in signature.parameters.values():
        if p.kind is p.VAR_POSITIONAL:
            continue
        try:
            hint = p.empty if p.annotation is p.empty else names.resolve(p.annotation)
        except NameError as error:
            raise NameError(f"in the type of {p.name!r}, {error}") from None
        if p.kind is not p.VAR_KEYWORD:
            named.append(p.replace(annotation=hint))
        elif get_origin(hint) in (Unpack, typing_extensions.Unpack):
            for key, (kind, required) in names.keys_of(get_args(hint)[0]).items():
                default = p.empty if required else _LEFT_OUT
                named.append(Parameter(key, p.KEYWORD_ONLY, annotation=kind, default=default))
        elif hint not in (p.empty, Any, object):
            rest = hint
        elif not named:  # Beside named ones, it is mostly there to pass options on to other code.
            rest = Any
    return named, rest


def _model(
    named: list[Parameter], rest: Any, names: Namespace
) -> tuple[type[BaseModel], dict[str, Any]]:
    # Numbered fields with aliases, since a parameter may be called `schema` or `_id`.
    fields: dict[str, Any] = {}
    for number, p in enumerate(named):
        hint = Any if p.annotation is p.empty else names.usable(p.annotation)
        default = Field(default_factory=lambda: _LEFT_OUT) if p.default is _LEFT_OUT else p.default
        fields[f"p{number}"] = (
            Annotated[hint, Field(alias=p.name)],
            ... if default is p.empty else default,
        )
    if rest is not None:
        others: Any = dict
        fields["rest"] = (others[str, names.usable(rest)], Field({}, alias=_REST))
    model = create_model("arguments", __config__=ConfigDict(extra="forbid"), **fields)
    names.supplying(lambda: model.model_rebuild(_types_namespace=names.local))
    schema = model.model_json_schema(schema_generator=PlainSchema)
    del schema["title"]
    if rest is not None:
        schema["additionalProperties"] = schema["properties"].pop(_REST)["additionalProperties"]
    return model, schema


def _takes_positions(fn: Callable[..., Any]) -> bool:
    """A decorator's wrapper may take `**kwargs` alone."""
    try:
        own = read_signature(fn, follow_wrapped=False).parameters.values()
    except ValueError:
        return True
    return any(p.kind not in (p.KEYWORD_ONLY, p.VAR_KEYWORD) for p in own)
