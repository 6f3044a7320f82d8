"""DOT's text: parsing it with pydot, and quoting for it."""

from __future__ import annotations

import re
import threading
from os import PathLike
from typing import Any

from dagflow._errors import GraphError
from dagflow._files import read_text

SUFFIXES = (".dot", ".gv")
MAX_SIZE = 4_000_000  # Characters.
# pydot reads what is inside a subgraph twice, so each level of nesting doubles the work.
_MAX_WORK = 500_000
_LONGEST_STRING = 2000  # Characters. Older versions of Graphviz read 16 kB between two quotes.

_COMMENT = r"//[^\n]*+|\#[^\n]*+|/\*.*?(?:\*/|\Z)"
STRING = r'"(?:[^"\\]++|\\.)*+"'
_HTML = r"<(?:[^<>]++|<[^<>]*+>)*+>"
_TOKEN = re.compile(
    rf"(?P<comment>{_COMMENT})|{STRING}|{_HTML}|(?P<word>(?:[\w.]|[^\x00-\x7f\s])++)|--|[^ \t\n]",
    re.S,
)
START = re.compile(
    rf"(?:\s|{_COMMENT})*+(?:strict\s+)?(?:di)?graph\b(?:\s|{_COMMENT})*+(?:{STRING}|[\w.]+)?\s*\{{",
    re.S | re.I,
)
_ESCAPE = re.compile(r"\\(?:u([0-9a-f]{4})|([\\n]))")
_UNSAFE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f\ud800-\udfff]")
_HINTS = {
    ",": "write several nodes as {a b}",
    "-": "put an id that has a hyphen in double quotes",
    "'": "use double quotes",
    "`": "take out the code fence",
    '"': "close the quote",
}
_parsing = threading.Lock()  # pyparsing is not safe in threads.


class Html(str):
    """A label that was written between angle brackets."""


def read_file(path: str | PathLike[str]) -> str:
    return read_text(path, 4 * MAX_SIZE)


def parse(text: str) -> dict[str, Any]:
    """The one directed graph in the text, as pydot's data."""
    import pyparsing
    from pydot.dot_parser import GraphParser

    text = _prepared(text)
    try:
        with _parsing:
            graphs = GraphParser.parser.parse_string(text, parse_all=True)
    except pyparsing.ParseBaseException as error:
        line = error.line[max(0, error.column - 40) : error.column + 40].strip()
        hint = _HINTS.get(text[error.loc : error.loc + 1], "a graph looks like digraph { a -> b }")
        raise GraphError(f"line {error.lineno} is not valid DOT, near {line!r}; {hint}") from None
    if len(graphs) > 1:
        raise GraphError(f"the DOT text holds {len(graphs)} graphs; keep one")
    data: dict[str, Any] = graphs[0].obj_dict
    if data["type"] != "digraph":
        raise _undirected()
    return data


def _undirected() -> GraphError:
    return GraphError("the graph is undirected, so it has no order; write digraph { a -> b }")


def _prepared(text: str) -> str:
    """Refuses what is too large or mistyped, and rewords what pydot would misread."""
    if len(text) > MAX_SIZE:
        raise GraphError(f"the DOT text is longer than {MAX_SIZE:,} characters; split it")
    if "\0" in text:
        raise GraphError("the DOT text has NUL characters, so it is not UTF-8; save it as UTF-8")
    text = re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff"))
    if not text.strip():
        raise GraphError("the DOT text is empty; a graph looks like digraph { a -> b }")
    if text.lstrip().startswith("\x1b["):
        raise GraphError("the DOT text has a terminal's colour codes; save it without them")
    depth, work, in_attributes = 0, 0, False

    def reworded(token: re.Match[str]) -> str:
        nonlocal depth, work, in_attributes
        found, word = token[0], token["word"]
        depth += (found == "{") - (found == "}")
        work += 2 ** max(depth - 1, 0)
        if work > _MAX_WORK:
            raise GraphError("the DOT text is too large, or nested too deeply; split or flatten it")
        if found == "--":
            raise _undirected()
        if word and (slip := re.search("[“”‘’；＝｛｝［］→]", word)):
            line = text.count("\n", 0, token.start()) + 1
            raise GraphError(f"line {line} has {slip[0]} outside quotes; type it in plain ASCII")
        in_attributes = found == "[" or (in_attributes and found != "]")
        if token["comment"] or found.isspace():
            return " " + "\n" * found.count("\n")
        if in_attributes and found == ";":
            return ","
        # Quoted, `name` is no clash with pydot's own argument, and `2nd` is not read as `2 nd`.
        is_plain = not word or (word.isascii() and word.isidentifier() and word != "name")
        return found if is_plain or re.fullmatch("[0-9.]+", word) else f'"{word}"'

    return _TOKEN.sub(reworded, text)


def unquoted(token: str) -> str:
    if token.startswith("<"):
        return Html(token[1:-1])
    if not token.startswith('"'):
        return token
    return re.sub(
        r"\\(.)", lambda pair: '"' if pair[1] == '"' else pair[0], token[1:-1], flags=re.S
    )


def unescaped(text: str) -> str:
    r"""Reads `\n`, `\\` and `\u0007`, and leaves any other backslash alone."""
    return _ESCAPE.sub(lambda m: chr(int(m[1], 16)) if m[1] else m[2].replace("n", "\n"), text)


def quoted(text: str) -> str:
    """Any text as a value that `unquoted` and `unescaped` give back."""
    pieces = []
    for at in range(0, len(text) or 1, _LONGEST_STRING):
        piece = text[at : at + _LONGEST_STRING].replace("\\", "\\\\").replace('"', '\\"')
        piece = _UNSAFE.sub(lambda unsafe: f"\\u{ord(unsafe[0]):04x}", piece.replace("\n", "\\n"))
        pieces.append(f'"{piece}"')
    return " + ".join(pieces)
