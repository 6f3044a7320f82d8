"""A reviewer lints the Python in its prompt and inputs, then has the model read all of it.

The model sees one run of line numbers over all the code, so one number places an issue.
"""

from __future__ import annotations

import json
import subprocess
from dataclasses import dataclass, replace
from typing import Any, Unpack

from pydantic import BaseModel, Field

from dagflow._agents import Agent
from dagflow._agents.calls import Models
from dagflow._agents.conversation import Conversation, bounded_output
from dagflow._errors import DagflowError, MissingExtra
from dagflow._extras import require
from dagflow._graph import Node
from dagflow._graph.internal import State
from dagflow.models._messages import Data
from dagflow.workers import _prompts
from dagflow.workers._results import Code, CodeReview, Issue, Severity, code_in, lines_of
from dagflow.workers._specialist import Assignment, Options, Specialist, results_in

MAX_ISSUES = 30  # For each block, errors first.
_SECONDS = 30
# Likely bugs and security faults, and no style. Tests assert, and may import everything.
_RULES = ("--select=E7,E9,F,B,S,PLE", "--ignore=S101,F403,F405,E701,E702,E731,E741")
_ERRORS = ("invalid-syntax", "E9", "F50", "F7", "F82", "PLE")


class Linted(Data):
    issues: list[Issue]
    ran: bool
    notes: list[str] = Field(default_factory=list)


def lint(sources: dict[str, str]) -> Linted:
    try:
        ruff = require("ruff.__main__", "workers").find_ruff_bin()
    except MissingExtra as error:
        return Linted(issues=[], ran=False, notes=[f"Not linted: {error}"])
    issues, notes = [], []
    for where, code in sources.items():
        found = sorted(_check(ruff, where, code), key=lambda issue: issue.severity != "error")
        issues += found[:MAX_ISSUES]
        if len(found) > MAX_ISSUES:
            notes.append(f"ruff found {len(found) - MAX_ISSUES} more issues in {where}")
    return Linted(issues=issues, ran=True, notes=notes)


def _check(ruff: str, where: str, code: str) -> list[Issue]:
    options = ("--isolated", "--no-cache", "--ignore-noqa", "--exit-zero", "--output-format=json")
    done = subprocess.run(
        [ruff, "check", *options, *_RULES, "--target-version=py313", "-"],
        input=code.encode(errors="replace"),
        capture_output=True,
        timeout=_SECONDS,
    )
    if done.returncode:
        raise DagflowError(f"ruff failed: {done.stderr.decode(errors='replace').strip()}")
    issues = []
    for entry in json.loads(done.stdout):
        rule = entry["code"] or "invalid-syntax"
        issues.append(
            Issue(
                severity="error" if rule.startswith(_ERRORS) else "warning",
                line=min(entry["location"]["row"], code.count("\n")),
                message=f"{rule} {entry['message']}",
                where=where,
                found_by="ruff",
            )
        )
    return issues


_KEYWORDS = "review audit check lint inspect critique 审查 评审 审核 检查"
_NOT_CODE = ("text", "console", "output")


def reviewer(model: Models, **options: Unpack[Options]) -> Agent[CodeReview]:
    """An agent that answers with a `CodeReview`, from ruff and one model call. It runs no code.

    It reviews whatever is in its prompt and context. `options` are those of `Agent`.
    """
    return Reviewer(model, options)


class _Fault(BaseModel):
    severity: Severity
    line: int | None = None
    message: str


class Verdict(BaseModel):
    issues: list[_Fault]
    suggestions: list[str]
    score: int = Field(ge=0, le=10)
    approved: bool


@dataclass(frozen=True, slots=True, repr=False)
class _Listing(State):
    places: list[tuple[str, int]]  # The block and line for each number that is shown.
    python: dict[str, str]
    linted: Linted

    def add(self, label: str, text: str) -> str:
        """Take in the text's code, and give the text back with that code numbered."""
        blocks = [block for block in code_in(text) if block.language not in _NOT_CODE]
        lines = lines_of(text)
        for count, block in enumerate(blocks, 1):
            where = label if len(blocks) == 1 else f"{label}, block {count}"
            if block.language == "python":
                self.python[where] = block.code
            for line, position in enumerate(block.lines, 1):
                self.places.append((where, line))
                lines[position] = f"{len(self.places)}| {lines[position]}"
        return "\n".join(lines)

    def placed(self, fault: _Fault) -> Issue:
        where, line = None, None
        if fault.line is not None and 1 <= fault.line <= len(self.places):
            where, line = self.places[fault.line - 1]
        return Issue(severity=fault.severity, line=line, message=fault.message, where=where)


class Reviewer(Specialist[CodeReview]):
    def __init__(self, model: Models, options: Options) -> None:
        own = Options(
            name="reviewer",
            instructions=_prompts.REVIEWER,
            description=_prompts.REVIEWER_DESCRIPTION,
            skills=["review"],
            keywords=_KEYWORDS.split(),
            limit=4,
        )
        super().__init__(model, own, options)
        self._output = bounded_output(self.name, Verdict, items=6, characters=240)
        self._lint = self._task(lint, "ruff")
        self._on_linted = self._flow(self._read_linted, "linted")

    def _begin(self, talk: Conversation) -> Node[Any]:
        assert isinstance(talk, Assignment)
        listing = _Listing([], {}, Linted(issues=[], ran=False))
        inputs = {label: listing.add(label, text) for label, text in talk.inputs.items()}
        prompt = listing.add("the prompt", talk.prompt)
        talk = replace(talk, inputs=inputs, prompt=prompt, progress=listing)
        if not listing.python:
            return self._ask(talk)
        return self._on_linted(talk, self._lint(listing.python))

    def _read_linted(self, talk: Assignment, linted: Linted) -> Node[Any]:
        listing: _Listing = replace(talk.progress, linted=linted)
        numbers: dict[Any, int] = {place: n for n, place in enumerate(listing.places, 1)}
        issues = "\n".join(
            _prompts.LINT_ISSUE.format(line=numbers[i.where, i.line], message=i.message)
            for i in linted.issues
        )
        told = {"(ruff)": _prompts.LINTED.format(issues=issues)} if issues else {}
        return self._ask(replace(talk, inputs=talk.inputs | told, progress=listing))

    def _deliver(self, talk: Assignment, verdict: Verdict) -> Any:
        listing: _Listing = talk.progress
        issues = [*_failed_tests(talk.given), *listing.linted.issues]
        issues += map(listing.placed, verdict.issues)
        review = CodeReview(
            issues=list(dict.fromkeys(issues)),
            score=verdict.score,
            suggestions=list(dict.fromkeys(verdict.suggestions)),
            approved=verdict.approved and all(issue.severity != "error" for issue in issues),
            linted=listing.linted.ran,
            notes=listing.linted.notes,
        )
        return self._end(talk, review)


def _failed_tests(given: Any) -> list[Issue]:
    results = (code.test_result for code in results_in(given, Code))
    return [
        Issue(severity="error", line=None, message=f"Tests: {result}", found_by="pytest")
        for result in results
        if result and not result.ok
    ]
