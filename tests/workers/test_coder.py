import sys

import pytest

from dagflow import DagflowError, Run, run
from dagflow.models import FakeModel, Message
from dagflow.workers import coder
from tests.workers.parts import BROKEN, MENDED, TESTS, blocks


def test_a_failing_test_becomes_a_passing_one_with_measured_coverage():
    model = FakeModel([blocks(BROKEN, TESTS), f"It rounded down.\n{blocks(MENDED)}"])
    code = run(coder(model, allow_code=True)("Write mean."))
    assert "assert 1 == 1.5" in model.requests[1].prompt
    assert (code.code, code.tests, code.language) == (MENDED, TESTS, "python")
    assert (code.test_result.ok, code.test_result.passed, code.coverage) == (True, 1, 0.75)
    assert str(code).startswith("It rounded down.\n\n```python\ndef mean")
    assert str(code).endswith("Tests: 1 passed, 0 failed. Coverage: 75%.")


def test_fixes_are_bounded_and_a_failure_is_reported_as_one():
    model = FakeModel(lambda request: f"All tests pass!\n{blocks(BROKEN, TESTS)}")
    code = run(coder(model, allow_code=True, fixes=1)("Write mean."))
    assert (code.test_result.ok, code.test_result.failed, len(model.requests)) == (False, 1, 2)
    assert "Tests: 0 passed, 1 failed." in str(code)


def test_missing_tests_are_asked_for_and_get_their_import():
    bare = "def test_mean():\n    assert mean([1, 2]) == 1.5\n"
    code = run(coder(FakeModel([blocks(MENDED), blocks(bare)]), allow_code=True)("Write mean."))
    assert (code.code, code.tests) == (MENDED, f"from solution import *\n{bare}")
    assert code.test_result.ok


def test_skipped_tests_are_not_a_pass():
    skipped = "import pytest\n\n\ndef test_later():\n    pytest.skip()\n"
    code = run(coder(FakeModel([blocks(MENDED, skipped)]), allow_code=True, fixes=0)("Mean."))
    assert (code.test_result.ok, code.test_result.passed, code.coverage) == (False, 0, None)


def test_without_permission_it_makes_one_call_and_runs_nothing(tmp_path):
    marker = f"open({str(tmp_path / 'ran')!r}, 'w')\n"
    job = Run(coder(FakeModel([blocks(marker, TESTS)]))("Write mean."))
    code = job.result()
    assert (code.test_result, code.coverage, job.usage.calls) == (None, None, 1)
    assert str(code).endswith("Tests: not run.")
    assert "pytest" not in [record.name for record in job.nodes.values()]
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "reply",
    [
        "```js\nconst add = (a, b) => a + b;\n```\n```js\ntest('adds', () => {});\n```",
        Message(content=blocks(MENDED, TESTS)[:-20], partial=True),
        "Which mean do you want?",
    ],
)
def test_what_cannot_be_tested_gets_no_result(reply):
    code = run(coder(FakeModel([reply]), allow_code=True)("Write it."))
    assert (code.test_result, code.partial) == (None, isinstance(reply, Message))


@pytest.mark.parametrize(
    ("reply", "tests", "kept"),
    [
        (blocks(TESTS, MENDED), TESTS, ""),
        (blocks(MENDED, TESTS).replace("\n", "\r\n").replace("python", "Py"), TESTS, ""),
        (blocks(MENDED, TESTS).replace("python", ""), TESTS, ""),
        (f"<answer>\n{blocks(MENDED, TESTS)}\n</answer>", TESTS, "<answer>"),
        (f"{blocks(MENDED, TESTS)}\n```sh\n{'pip install pytest ' * 9}\n```", TESTS, "pip install"),
        (blocks(MENDED, "from solution import mean\n" + "mean([1])\n" * 9), "", "mean([1])"),
        (blocks(MENDED).removesuffix("\n```"), "", ""),
        (MENDED, "", ""),
    ],
)
def test_code_is_found_however_the_reply_is_laid_out_and_the_rest_is_kept(reply, tests, kept):
    code = run(coder(FakeModel([reply]))("Write mean."))
    assert (code.code, code.tests, code.language) == (MENDED, tests, "python")
    assert kept in code.notes if kept else not code.notes


def test_tests_in_blocks_of_their_own_all_run_and_none_is_taken_for_the_code():
    double = "def double(n):\n    return 2 * n\n"
    tests = [f"def test_double_of_{n}():\n    assert double({n}) == {n * n}\n" for n in (2, 3)]
    code = run(coder(FakeModel([blocks(double, *tests)]), allow_code=True, fixes=0)("Double."))
    assert (code.code, code.notes) == (double, "")
    assert (code.test_result.passed, code.test_result.failed) == (1, 1)


def test_code_with_a_function_named_like_a_test_is_still_the_code():
    source = f"{MENDED}\n\ndef test_connection(host):\n    return bool(host)\n"
    code = run(coder(FakeModel([blocks(source, TESTS)]))("Write mean."))
    assert (code.code, code.tests) == (source, TESTS)


def test_running_code_without_the_extra_names_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "coverage", None)
    with pytest.raises(DagflowError, match=r"'workers' extra.*pip install.*coverage"):
        coder(FakeModel([]), allow_code=True)


def test_a_syntax_error_is_reported_without_pytests_own_frames():
    code = run(coder(FakeModel([blocks("def f(:\n", TESTS)]), allow_code=True, fixes=0)("Go."))
    assert (code.test_result.ok, code.coverage) == (False, None)
    assert "SyntaxError" in code.test_result.output
    assert "importlib" not in code.test_result.output
