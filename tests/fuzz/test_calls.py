"""No reply makes the reader of calls run anything, hang or crash."""

import sys
from contextlib import suppress

import pytest

from dagflow import Plan, PlanError, Run, RunError
from dagflow.models import FakeModel
from tests.fuzz.fuzzing import campaign, spoil_text
from tests.plans.test_calls import EXAMPLE, RATE
from tests.support.teams import worker
from tests.teams.test_tool_steps import TOOLS, crew

ATOMS = [
    *("a", "b", "t", "goal", "nobody", "1", "-2.5", "True", "null", "...", "b''", "2j", "()"),
    *("'Arn'", "'$from'", "'$text'", "''", r"'\ud800'", "0x" + "f" * 400, "__import__('os')"),
]
FORMS = [
    *("echo(value={})", "echo({}, after={})", "mayor(town={})", "list_towns({})", "total({})"),
    *("population(town={})", "fx_rate(from_={}, after_={})", "w('Do it.', {}, x={})", "w({})"),
    *("[{}, {}]", "{{{}: {}}}", "({}).name", "({}).terms", "({})[{}]", "({}).__class__"),
    *("[{} for t in {}]", "[echo(value=t) for t in {}]", 'f"x{{ {} }}"', "print({}, {})"),
    *("{} + {}", "exec({})", "(a := {})", "(lambda: {})()", "[*{}]", "echo(**{})", "await {}"),
]
ran = []
sys.addaudithook(lambda event, given: event == "exec" and ran.extend(_own(given[0])))


def _own(code):
    return [code] if getattr(code, "co_filename", "") == "<plan>" else []


def expression(chance, depth):
    if not depth or chance.random() < 0.25:
        return chance.choice(ATOMS[: chance.choice([4, 13, len(ATOMS)])])
    form = chance.choice(FORMS[: chance.choice([9, 19, len(FORMS)])])
    return form.format(*(expression(chance, depth - 1) for _ in range(form.count("{}"))))


def reply(chance):
    if chance.random() < 0.25:
        return spoil_text(chance, EXAMPLE)
    lines = ["a = mayor(town='Arn')", "b = list_towns(region='North')"]
    for _ in range(chance.randint(1, 2)):
        lines.append(chance.choice(["", "a = ", "t = ", "goal = "]) + expression(chance, 3))
    text = chance.choice(["\n", "\n", "; "]).join(lines)
    return spoil_text(chance, text) if chance.random() < 0.2 else text


def test_any_text_is_refused_or_is_a_plan_that_can_be_saved(tmp_path):
    def attempt(text):
        plan = Plan.parse(text)
        plan.save(tmp_path / "plan.json")
        assert Plan.load(tmp_path / "plan.json") == plan

    campaign(1500, reply, attempt)
    assert not ran


@pytest.mark.parametrize("stream", [False, True])
def test_any_reply_is_sent_back_or_runs(stream):
    replies = []
    planner = FakeModel(lambda request: replies.pop() if replies else "echo(value=0)")
    team = crew(worker(), planner=planner, tools=[*TOOLS, RATE], stream=stream)

    def attempt(text):
        replies[:], planner.requests[:] = [text], []
        job = Run(team("Go."))
        with suppress(RunError):
            job.result()
        # A tool may fail on what it is given. In a flow, any error but ours is the reader's fault.
        for node in job.nodes.values():
            if node.error and node.error.node == node.id and node.metadata.get("role") != "tool":
                assert node.error.type == "PlanError", node.error
        if len(planner.requests) > 1:
            raise PlanError("it was sent back")

    campaign(150, reply, attempt)
    assert not ran


@pytest.mark.parametrize(
    "line",
    [
        *(f"f(x={piece * 40_000}1)" for piece in ("-", "1+", "not ", "(", "[", "a if b else ")),
        *(f"f(x=a{piece * 40_000})" for piece in (".b", "[0]", "()")),
        "f();" * 9000,
        "print(" + "a+" * 2000 + "a)",
        "f(x=" + "[0 for t in " * 90 + "a" + "]" * 90 + ")",
        "f(x=" + "[" * 8 + "0" + f" for t in {[*range(20)]}]" * 8 + ")",
        'f(x=f"' + "{a}" * 20_000 + '")',
        "```\n" * 50_000,
    ],
    ids=lambda line: line[:12],
)
def test_extreme_text_ends_quickly(line):
    texts = iter([f"a = f()\n{line}", "f()", "f("])
    campaign(3, lambda _: next(texts, "f()"), Plan.parse)
