"""A coder writes code and tests. If allowed, it runs them and sends each failure back.

    ask -> model -> pytest -> tested -> ask ...

Code comes in fenced blocks, not JSON: models escape it badly, and a length cap would cut it.
"""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Any, Unpack

from dagflow._agents import Agent
from dagflow._agents.calls import Models
from dagflow._graph.spec import check_count, check_seconds
from dagflow.models import Message
from dagflow.models._messages import user
from dagflow.workers import _prompts
from dagflow.workers._results import Block, Code, TestResult, code_in, lines_of
from dagflow.workers._sandbox import Sandbox
from dagflow.workers._specialist import Assignment, Options, Specialist

_KEYWORDS = "code implement program debug refactor function 代码 编程 开发 实现 调试 重构 函数"
_TEST = re.compile(
    r"^[ \t]*(?:(?:async )?def test|(?:describe|it|test)\(|func Test|@Test\b|#\[test\])", re.M
)
_DEFINED = re.compile(r"^(?:async def|def|class) (?!test|Test)(\w+)", re.M)
_IMPORTS_SOLUTION = re.compile(r"^[ \t]*(?:from|import) solution\b", re.M)


def coder(
    model: Models,
    *,
    allow_code: bool = False,
    fixes: int = 3,
    timeout: float = 30,
    memory_mb: int = 1024,
    **options: Unpack[Options],
) -> Agent[Code]:
    """An agent that answers with `Code`. It makes one model call, unless `allow_code` is set.

    Then it runs Python tests with pytest and coverage, within `timeout` seconds and `memory_mb`,
    and has the model mend a failure up to `fixes` times. That runs what a model wrote on this
    machine: see docs/workers.md. `options` are those of `Agent`.
    """
    check_count("fixes", fixes, least=0)
    check_seconds("timeout", timeout)
    check_count("memory_mb", memory_mb)
    return Coder(model, Sandbox(timeout, memory_mb) if allow_code else None, fixes, options)


class Coder(Specialist[Code]):
    def __init__(
        self, model: Models, sandbox: Sandbox | None, fixes: int, options: Options
    ) -> None:
        own = Options(
            name="coder",
            instructions=_prompts.CODER,
            description=_prompts.CODER_DESCRIPTION,
            skills=["code"],
            keywords=_KEYWORDS.split(),
            limit=2,
            max_turns=max(10, fixes + 1),
        )
        super().__init__(model, own, options, sandbox is not None, fixes)
        self._fixes = fixes
        self._pytest = self._task(sandbox.run, "pytest") if sandbox else None
        self._on_tested = self._flow(self._read_tested, "tested")

    def _deliver(self, talk: Assignment, reply: Message) -> Any:
        drafts: tuple[Code, ...] = talk.progress or ()
        earlier = drafts[-1] if drafts else None
        draft = _read(reply, earlier)
        if earlier and (draft.partial or not draft.code):
            return self._end(talk, earlier)
        if self._pytest is None or draft.language != "python" or draft.partial:
            return self._end(talk, draft)
        if not draft.tests:
            return self._again(talk, draft, _prompts.NEED_TESTS)
        if not _IMPORTS_SOLUTION.search(draft.tests) and "__future__" not in draft.tests:
            draft = draft.model_copy(update={"tests": f"from solution import *\n{draft.tests}"})
        return self._on_tested(talk, draft, self._pytest(draft.code, draft.tests))

    def _read_tested(
        self, talk: Assignment, draft: Code, measured: tuple[TestResult, float | None]
    ) -> Any:
        result, coverage = measured
        draft = draft.model_copy(update={"test_result": result, "coverage": coverage})
        if result.ok:
            return self._end(talk, draft)
        return self._again(talk, draft, _prompts.FIX.format(output=result.output))

    def _again(self, talk: Assignment, draft: Code, feedback: str) -> Any:
        drafts = (*(talk.progress or ()), draft)
        if len(drafts) > self._fixes or not talk.turns_left:
            return self._end(talk, draft)
        return self._ask(replace(talk, progress=drafts).then(user(feedback)))


def _read(reply: Message, earlier: Code | None) -> Code:
    """The reply's code and tests. Whichever a fix leaves out is kept from before."""
    text = reply.content
    blocks = [b for b in code_in(text) if not earlier or b.language == earlier.language]
    if not blocks:
        return Code(code="", language="", notes=text, partial=reply.partial)
    tests = _tests_in(blocks)
    others = [b for b in blocks if b not in tests and not _IMPORTS_SOLUTION.search(b.code)]
    if tests:  # Not the command that runs them, nor an example of use.
        alike = [block for block in others if block.language == tests[0].language]
        others = alike if alike or tests[0].language == "python" else others
    code = _largest([b for b in others if not _TEST.search(b.code)] or others)
    if code is None and not (earlier and tests and _only_tests(tests, earlier)):
        code = _largest(tests) or blocks[0]
        tests = [block for block in tests if block is not code]
    taken = {n for b in (code, *tests) if b for n in range(b.lines.start - 1, b.lines.stop + 1)}
    notes = "\n".join(line for n, line in enumerate(lines_of(text)) if n not in taken)
    earlier = earlier or Code(code="", language="")
    return Code(
        code=code.code if code else earlier.code,
        language=code.language if code else earlier.language,
        tests="\n\n".join(block.code for block in tests) or earlier.tests,
        notes=re.sub(r"\n{3,}", "\n\n", notes).strip(),
        partial=reply.partial,
    )


def _tests_in(blocks: list[Block]) -> list[Block]:
    """Models often give each Python test a block of its own, and all of them must run."""
    testing = [block for block in blocks if _TEST.search(block.code)]
    plainly_tests = [
        block
        for block in testing
        if block.language == "python"
        and (_IMPORTS_SOLUTION.search(block.code) or not _DEFINED.search(block.code))
    ]
    return plainly_tests or list(filter(None, [_largest(testing)]))


def _only_tests(blocks: list[Block], earlier: Code) -> bool:
    """A block that defines the code again would test its own copy, and not the code."""
    defined = {name for block in blocks for name in _DEFINED.findall(block.code)}
    return defined.isdisjoint(_DEFINED.findall(earlier.code))


def _largest(blocks: list[Block]) -> Block | None:
    return max(blocks, key=lambda block: len(block.code), default=None)
