"""Fenced code in Markdown."""

from __future__ import annotations

import re
from dataclasses import dataclass

_PYTHON_NAMES = ("py", "python3", "py3", "pytest")
_PYTHON_LINE = re.compile(
    r"^(?:(?:async )?def \w+\(|class \w+(?:\(.*\))?:|from [\w.]+ import |import [\w.]+$)", re.M
)


@dataclass(frozen=True, slots=True)
class Block:
    """`lines` are the positions of its code among `lines_of(text)`, without the fences."""

    language: str
    code: str
    lines: range


def lines_of(text: str) -> list[str]:
    """Not `splitlines`, which also breaks at characters that Markdown and Python do not."""
    return re.split(r"\r\n?|\n", text)


def code_in(text: str) -> list[Block]:
    return _fenced_blocks(text) or _bare_python(text)


def _fenced_blocks(text: str) -> list[Block]:
    from markdown_it import MarkdownIt

    # Models indent fences and wrap them in tags, so neither may hide one.
    parser = MarkdownIt("commonmark").disable(["inline", "code", "html_block"])
    blocks = []
    for token in parser.parse(text):
        if token.type == "fence" and token.map and token.content.strip():
            language = re.split(r"[\s:,{]", token.info.strip().lower())[0]
            if language in _PYTHON_NAMES or (not language and _PYTHON_LINE.search(token.content)):
                language = "python"
            code, first = token.content.removesuffix("\n") + "\n", token.map[0] + 1
            blocks.append(Block(language, code, range(first, first + code.count("\n"))))
    return blocks


def _bare_python(text: str) -> list[Block]:
    """The whole text, if it is a Python file with no fences."""
    lines = lines_of(text.removeprefix("\ufeff").rstrip())
    code = "\n".join(lines) + "\n"
    opening = code.lstrip()
    looks_right = opening.startswith(("#", '"""', "@")) or re.match(r"\w+ = ", opening)
    if _PYTHON_LINE.match(opening) or (looks_right and _PYTHON_LINE.search(code)):
        return [Block("python", code, range(len(lines)))]
    return []


def fenced(code: str, language: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`{3,}", code))])
    return f"{fence}{language}\n{code.rstrip()}\n{fence}"
