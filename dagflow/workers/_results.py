"""What the specialists answer with. `str()` of each is Markdown, for a person or the next step."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import ClassVar, Literal

from pydantic import Field

from dagflow.models._messages import Data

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


Severity = Literal["error", "warning", "note"]
_CUT_OFF = "(The reply was cut off.)"


def _joined(*parts: str) -> str:
    return "\n\n".join(filter(None, parts))


class Finding(Data):
    """One thing found. Each of its `sources` is a file or URL that a tool returned.

    Nothing checks that a source says what the `summary` does.
    """

    topic: str
    summary: str
    sources: list[str] = Field(default_factory=list)

    def __str__(self) -> str:
        cited = " ".join(f"[{source}]" for source in self.sources) or "(no source)"
        return f"- {self.topic and f'{self.topic}: '}{self.summary} {cited}"


class Research(Data):
    """A researcher's answer.

    `confidence`, from 0 to 1, is the model's own estimate times the share of findings that have a
    source. `notes` tell of dropped citations and unread files. `partial` means cut off.
    """

    findings: list[Finding]
    confidence: float
    notes: list[str] = Field(default_factory=list)
    partial: bool = False

    @property
    def sources(self) -> list[str]:
        """Every source that is cited, once."""
        return list(dict.fromkeys(s for finding in self.findings for s in finding.sources))

    def __str__(self) -> str:
        notes = "\n".join(f"({note})" for note in self.notes)
        if len(self.findings) == 1 and not (self.findings[0].topic or self.sources):
            return _joined(self.findings[0].summary, notes, _CUT_OFF * self.partial)
        found = "\n".join(map(str, self.findings)) or "Nothing was found."
        caveat = " Citations are not checked against their sources." * bool(self.sources)
        return _joined(found, f"Self-rated confidence: {self.confidence:.0%}.{caveat}", notes)


class TestResult(Data):
    """One run of pytest. `ok` means that a test passed and none failed.

    `output` is the end of what it printed. `sandboxed` is whether it ran under bubblewrap.
    """

    __test__: ClassVar[bool] = False  # Or pytest collects this class wherever it is imported.

    ok: bool
    passed: int
    failed: int
    output: str
    sandboxed: bool

    def __str__(self) -> str:
        counts = f"{self.passed} passed, {self.failed} failed"
        return counts if self.passed or self.failed else "none finished"


class Code(Data):
    """A coder's answer. `notes` is the rest of its reply, and `partial` means cut off.

    `test_result` and `coverage`, the share of the code's lines that ran, are measured or None.
    """

    code: str
    language: str
    tests: str = ""
    test_result: TestResult | None = None
    coverage: float | None = None
    notes: str = ""
    partial: bool = False

    def __str__(self) -> str:
        blocks = [fenced(text, self.language) for text in (self.code, self.tests) if text]
        result, failure = self.test_result, ""
        status = "Tests: not run." if result is None else f"Tests: {result}."
        if self.coverage is not None:
            status += f" Coverage: {self.coverage:.0%}."
        if result is not None and not result.ok:
            failure = fenced(result.output, "text")
        return _joined(self.notes, *blocks, status, failure, _CUT_OFF * self.partial)


class Issue(Data):
    """One fault. `line` counts from the top of the code block that `where` names."""

    severity: Severity
    line: int | None
    message: str
    where: str | None = None
    found_by: Literal["model", "ruff", "pytest"] = "model"

    def __str__(self) -> str:
        place = ", ".join(filter(None, [self.where, f"line {self.line}" if self.line else ""]))
        by = "" if self.found_by == "model" else f" ({self.found_by})"
        return f"- {self.severity}{place and f' in {place}'}: {self.message}{by}"


class CodeReview(Data):
    """A reviewer's answer. `score`, from 0 to 10, is the model's opinion.

    It is `approved` if the model approves and no issue is an error. `linted` is whether ruff ran,
    and `notes` say why code was not linted.
    """

    issues: list[Issue]
    score: int
    suggestions: list[str]
    approved: bool
    linted: bool = False
    notes: list[str] = Field(default_factory=list)

    def __str__(self) -> str:
        advice = "\n".join(f"- {suggestion}" for suggestion in self.suggestions)
        return _joined(
            f"{'Approved' if self.approved else 'Not approved'}. Score: {self.score}/10.",
            "\n".join(map(str, self.issues)),
            advice and f"Suggestions:\n{advice}",
            "\n".join(f"({note})" for note in self.notes),
        )
