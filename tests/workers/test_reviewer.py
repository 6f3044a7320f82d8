import sys

import pytest

from dagflow import Run, run
from dagflow.models import FakeModel
from dagflow.workers import Code, TestResult, reviewer
from tests.workers.parts import FINE, MENDED, TESTS, blocks

FAULTY = "import os\n\n\ndef total(xs):\n    return sum(items)  # noqa\n"


def review(prompt, context=None, reply=FINE):
    return run(reviewer(FakeModel([reply]))(prompt, context))


@pytest.mark.parametrize(
    "text", [FAULTY, f"Review this:\n\n{blocks(FAULTY)}", "\ufeff" + FAULTY.replace("\n", "\r\n")]
)
def test_ruff_finds_real_faults_and_an_error_overrules_the_models_approval(text):
    result = review(text)
    found = [(i.severity, i.line, i.message.split()[0], i.found_by) for i in result.issues]
    assert found == [("error", 5, "F821", "ruff"), ("warning", 1, "F401", "ruff")]
    assert (result.approved, result.linted, result.score) == (False, True, 9)
    assert "Not approved. Score: 9/10.\n\n- error in the prompt, line 5: F821" in str(result)


def test_a_syntax_error_is_an_error():
    result = review(blocks("def broken(:\n"))
    assert (result.issues[0].severity, result.issues[0].line) == ("error", 1)


def test_the_models_issues_are_placed_in_the_right_block_or_nowhere():
    faults = [{"severity": "note", "line": line, "message": "Hm."} for line in (4, 9, 99)]
    model = FakeModel([FINE | {"issues": faults, "suggestions": ["Test more."]}])
    code = Code(code=MENDED, tests=TESTS, language="python")
    result = run(reviewer(model)("Review it.", {"mean": code}))
    assert "9|     assert mean([1, 2]) == 1.5" in model.requests[0].prompt
    places = [(issue.where, issue.line) for issue in result.issues]
    assert places == [("mean, block 1", 4), ("mean, block 2", 5), (None, None)]
    assert (result.approved, result.suggestions) == (True, ["Test more."])


def test_code_whose_tests_failed_is_not_approved():
    failed = TestResult(ok=False, passed=0, failed=1, output="boom", sandboxed=True)
    result = review("Review.", {"a": Code(code=MENDED, language="python", test_result=failed)})
    assert (result.approved, [issue.found_by for issue in result.issues]) == (False, ["pytest"])


@pytest.mark.parametrize("text", ["# Tides\n\nAn essay.", "```js\nlet x = ;\n```"])
def test_prose_and_other_languages_are_read_but_not_linted(text):
    job = Run(reviewer(FakeModel([FINE]))("Review it.", {"draft": text}))
    assert (job.result().issues, job.result().linted, job.usage.calls) == ([], False, 1)


def test_without_ruff_it_still_reads_and_names_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "ruff.__main__", None)
    result = review(FAULTY)
    assert (result.linted, "pip install" in str(result)) == (False, True)
