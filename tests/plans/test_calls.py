"""Plans that are written as Python calls."""

import re
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field
from typing_extensions import TypedDict

from dagflow import Plan, PlanError, Run, RunError, Step, Team, run, tool
from dagflow.models import FakeModel, OpenAIModel
from tests.support.cli import ROOT
from tests.support.model_server import ModelServer
from tests.support.teams import team, worker
from tests.teams.test_tool_steps import crew, echo, ref

EXAMPLE = """\
goal = "Which drink?"
tea = researcher("Find the caffeine in tea")
coffee = researcher("Find the caffeine in coffee")
writer("Which suits a student?", tea, coffee, goal)

trip = distance(origin="Lyon", destination="Milan")
fare = shipping(weight=5, distance=trip.km)
text(to="555-0100", message=f"That is {fare.euros} euros", after=tea)
sizes = [population(town=t) for t in towns(region="North")]
"""


def test_each_call_is_a_step_and_each_use_of_a_name_an_edge():
    message = {"$text": ["That is ", ref("fare", "euros"), " euros"]}
    made = Plan.parse(EXAMPLE.partition("\n")[2])
    assert made.steps == [
        Step(id="tea", worker="researcher", prompt="Find the caffeine in tea"),
        Step(id="coffee", worker="researcher", prompt="Find the caffeine in coffee"),
        Step(
            id="step1",
            worker="writer",
            prompt="Which suits a student?",
            needs=["tea", "coffee"],
            inputs=["goal"],
        ),
        Step(id="trip", tool="distance", arguments={"origin": "Lyon", "destination": "Milan"}),
        Step(id="fare", tool="shipping", arguments={"weight": 5, "distance": ref("trip", "km")}),
        Step(
            id="step2", tool="text", arguments={"to": "555-0100", "message": message}, needs=["tea"]
        ),
        Step(id="step3", tool="towns", arguments={"region": "North"}),
        Step(id="sizes", tool="population", each="step3", arguments={"town": ref("step3")}),
    ]
    assert Plan.parse(EXAMPLE) == made.model_copy(update={"goal": "Which drink?"})


@pytest.mark.parametrize(
    "written",
    [
        "Here's the plan:\n```python\n{}\n```\nIt's short.",
        "Plan:\n```\n{}\n```\nThe output:\n```\n42\n```",
        "<think>draft()</think>\n# first\n{}  # last\nprint(f'{{b}} in all', a)",
        "\ufeff{}\r\n",
    ],
)
def test_fences_prose_comments_and_prints_are_forgiven(written):
    calls = 'a = find(items=[{"task": "x"}])\nb = count(items=a)'
    assert Plan.parse(written.format(calls)) == Plan.parse(calls)


def told(calls, **options):
    """What the aggregator is told, once a planner has written these calls."""
    return run(crew(plans=[calls], **options)("Go.")).content


@pytest.mark.parametrize(
    ("calls", "says"),
    [
        ('print(len("a"), population("Arn"))', 'population(town="Arn") = 400'),
        ('t = "Bel"\nn = population(t)\nm: int = n\necho(value=[m, -1, true])', "= [70, -1, true]"),
        ('x = echo(value="Cor")\nx = population(town=x)\necho(value=x)', "echo(value=9) = 9"),
        ('total(numbers=[population(town=t) for t in ["Arn", "Bel"]])', "= 470"),
        ('m = mayor(town="Arn")\n[echo(value=f"#{n}") for n in m.terms]', '"#2") = #2'),
        ('[echo(value=mayor(town=t).name) for t in list_towns("North")]', "= Mayor of Cor"),
        ('m = mayor(town="Arn")\necho(value=m["terms"][-1])', "echo(value=2) = 2"),
        ('echo(value={"a": {"b": "tea"}}["a"])', '= {"b": "tea"}'),
        (r'echo(value="C:\data")', r"= C:\data"),
        ('"population(town=\\"Cor\\")"', "= 9"),
    ],
)
def test_ordinary_python_means_what_it_says(calls, says):
    assert says in told(calls)


@pytest.mark.parametrize(
    ("line", "says"),
    [
        ("import os", "an import"),
        ("b = echo(value=a + 1)", "an operator"),
        ("b = echo(value=a.name.upper())", "a method call"),
        ("for t in a.terms: echo(value=t)", r"a loop; write name = \[call"),
        ("b = echo(value=lambda: 1)", "a definition"),
        ("b = echo(value=a.terms[:1])", "a slice"),
        ("b = echo(**a)", "by its name"),
        ("b = echo(value=f'{a.name:>9}')", "a format"),
        ("b, c = echo(value=1)", "one plain name"),
        ("b = echo(value=1e999)", "an ordinary number"),
        ("b = eval('1')", "no function 'eval'"),
        ("b = ehco(value=1)", "did you mean 'echo'"),
        ("b = echo(value=c)", "'c' is not set by an earlier line"),
        ("b = echo(value=a.age)", "a has no 'age'; write a.name or a.terms"),
        ("b = population(town=a)", "one field of that result: a.name, a.terms"),
        ("b = population(town=a.terms)", r"a.terms is a list"),
        ("b = population(city='Arn')", "town: Field required"),
        ("b = [echo(value=t) for t in a.terms if t]", "no `if`"),
        ("b = [echo(value=1) for t in a.terms]", "one call with its item"),
        ("b = [echo(value=[t, a.name]) for t in a.terms]", "no other part"),
        ("b = echo(value=(1", "never closed"),
        ("b = echo(value=" + "[" * 40 + "]" * 40 + ")", "more than 30 levels"),
    ],
)
def test_a_wrong_line_goes_back_with_its_number_and_the_fix(line, says):
    planner = FakeModel([f'a = mayor(town="Arn")\n{line}\necho(value=2)', "echo(value=1)"])
    answer = run(crew(planner=planner)("Go."))
    assert re.search(f"- line 2: .*{says}", planner.requests[1].prompt)
    assert "mayor(" not in answer.content


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("```\na = f(x=1)\n```\nor\n```\na = f(x=2)\n```", "several code blocks"),
        ("```python\na = f(x=1)\n", "cut off"),
        ("a = f(x=b)\nb = f(x=1)", "'b' is not set by an earlier line"),
        ("a = f(x=1)\n" * 50_000, "longer than 500,000 characters"),
        ("f()\n" * 10_002, "10,000 steps"),
        ("a = 'x' \n" + "a = [a, a, a, a]\n" * 25 + "f(x=a)", "4,000,000 characters"),
    ],
    ids=range(6),
)
def test_calls_that_are_unclear_or_too_large_are_refused(text, says):
    with pytest.raises(PlanError, match=says):
        Plan.parse(text)


Rate = TypedDict("Rate", {"Exchange Rate": float, "a-b": int, "a_b": int})


def rate(**given) -> Rate:
    return {"Exchange Rate": len(given["from"]) + given["after"], "a-b": 1, "a_b": 2}


PARAMETERS = {"from": {"type": "string", "description": "A currency."}, "after": {"type": "number"}}
RATE = tool(rate, name="fx.rate", schema={"properties": PARAMETERS, "required": ["from"]})


def test_a_name_that_python_cannot_spell_has_an_alias():
    calls = "r = fx_rate(from_=a_txt, after_=0.5)\necho(value=[r.Exchange_Rate, r.a_b_, r.a_b])"
    planner = FakeModel([calls])
    answer = run(crew(planner=planner, tools=[RATE, echo])("Go.", {"a.txt": "EUR"}))
    assert "= [3.5, 1, 2]" in answer.content
    assert (
        "def fx_rate(\n  from_: str, # A currency.\n  after_: float = ...,\n"
        ") -> {Exchange_Rate: float, a_b_: int, a_b: int}\ndef echo(value: Any)\n"
        "a_txt = ... # a.txt"
    ) in planner.requests[0].prompt
    parsed = Plan.parse(calls.replace("a_txt", '"EUR"'))
    assert "= [3.5, 1, 2]" in run(crew(tools=[RATE, echo]).execute(parsed)).content


class Part(BaseModel):
    label: Annotated[str, Field(description="As printed.")]
    parts: list["Part"] = []


def test_a_tool_is_shown_once_with_all_that_a_call_must_know():
    def build(
        part: Part, size: Literal["s", "m"] | None = None, n: Annotated[int, Field(ge=1)] = 1
    ):
        """Build
        it."""

    planner = FakeModel(['build(part={"label": "a"})'])
    run(Team(tools=[build], model=planner).plan("Go."))
    assert (
        "<functions>\ndef build( # Build it.\n"
        '  part: {"label": str (As printed.), "parts"?: list[...]},\n'
        '  size: "s" | "m" | None = None,\n  n: int = 1, # minimum=1\n)\n</functions>'
    ) in planner.requests[0].prompt


def test_a_result_stands_for_its_only_field_or_the_one_that_the_parameter_names():
    def only() -> TypedDict("Only", {"name": str}):
        return {"name": "Arn"}

    def both() -> TypedDict("Both", {"town": str, "region": str}):
        return {"town": "Bel", "region": "North"}

    def size(town: str) -> int:
        return len(town)

    said = told("size(town=only())\nsize(town=both())", tools=[only, both, size])
    assert 'size(town="Arn")' in said and 'size(town="Bel")' in said


def test_a_skill_is_routed_by_load_and_a_named_worker_has_stand_ins():
    crew = [
        worker(name, skills=["web search"], limit=1, fails=["c"] * (name == "a")) for name in "ab"
    ]
    planner = FakeModel(['x = web_search("x")\ny = web_search("y")\nz = a("c", x, y)'])
    done = Run(team(*crew, planner=planner)("Go."))
    assert done.result().missing == []
    assert {done.nodes[f"team/steps/{id}"].worker for id in "xy"} == {"a", "b"}
    assert "b:c" in done.result().content
    assert "def web_search(prompt, *given) # Goes to whichever" in planner.requests[0].prompt


def test_a_replan_uses_kept_results_and_repeats_no_call_that_it_writes_again():
    made = []

    def pay(amount: int) -> int:
        made.append(amount)
        return 10 // amount

    first = "a = pay(amount=2)\nb = pay(amount=0)"
    planner = FakeModel([first, "one = pay(amount=2)\na = pay(amount=one)\npay(amount=a)"])
    answer = run(crew(planner=planner, tools=[pay], replans=1)("Go."))
    assert (sorted(made), answer.partial) == ([0, 2, 2, 5], False)


@pytest.mark.parametrize("suffix", ["json", "yaml", "dot"])
def test_text_with_references_is_saved_and_runs_in_every_format(suffix, tmp_path):
    made = Plan.parse(
        'who = mayor(town="Arn")\n'
        'said = echo(value={"note": f"{who.name} {{sic}}: {who.terms}"})\n'
        '[w(f"第{n}任, for {goal}") for n in who.terms]'
    )
    made.goal = "Go."
    made.save(path := tmp_path / f"plan.{suffix}")
    assert (Plan.load(path), made.version) == (made, 3)
    assert Plan.parse(made.to_dot()) == made
    seen = []
    done = Run(crew(worker(seen=seen)).execute(Plan.load(path)), journal=tmp_path / "j.db")
    done.result()
    assert done.nodes["team/said"].value == {"note": "Mayor of Arn {sic}: [1, 2]"}
    assert sorted(prompt for prompt, _ in seen) == ["第1任, for Go.", "第2任, for Go."]


def test_a_version_3_plan_opens():
    seen = []
    answer = run(crew(worker(seen=seen)).execute(Plan.load(ROOT / "tests/samples/plan-v3.yaml")))
    assert "= Arn has 400 people" in answer.content
    assert seen[0][0] == "Write to Mayor of Arn."


def test_a_prompt_whose_path_leads_nowhere_fails_its_step_with_the_reason():
    made = Plan.parse('a = echo(value={"x": 1})\nb = w(f"Use {a.y}")')
    answer = run(crew(worker()).execute(made))
    assert (answer.missing, "has no 'y'" in answer.content) == (["b"], True)


def test_a_mongodb_query_is_no_text_and_a_bad_text_is_refused():
    query = {"$text": {"$search": "tea"}}
    made = Plan(steps=[Step(id="a", tool="echo", arguments={"value": query})])
    assert '= {"$text": {"$search": "tea"}}' in run(crew().execute(made)).content
    made.steps[0].arguments = {"value": {"$text": [["a"]]}}
    with pytest.raises(RunError, match="list only references and text"):
        run(crew().execute(made))


@pytest.mark.parametrize("plays", ["llama.cpp", "openai"])
def test_only_llama_cpp_is_sent_a_grammar_and_no_server_a_json_format(plays):
    with ModelServer(["echo(value=1)"], plays=plays) as server:
        run(Team(tools=[echo], model=OpenAIModel("m", base_url=server.url)).plan("Go."))
    [body] = server.requests
    assert ('"echo("' in body.get("grammar", "")) == (plays == "llama.cpp")
    assert "response_format" not in body


@pytest.mark.parametrize("tools", [[echo], []])
def test_the_planners_examples_are_valid_plans(tools):
    planner = FakeModel(["w(goal)"])
    run(crew(worker(), planner=planner, tools=tools).plan("Go."))
    examples = [m.content for m in planner.requests[0].messages if m.role == "assistant"]
    assert examples and all(Plan.parse(example).steps for example in examples)
