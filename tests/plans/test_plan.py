import json
import warnings
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dagflow._errors import PlanError
from dagflow._plans import Plan, Step

SAMPLES = Path(__file__).parents[1] / "samples"
PLAN = '{"steps": [{"id": "a", "prompt": "x"}, {"id": "b", "prompt": "y", "needs": ["a"]}]}'
DRAFT = '{"steps": [{"id": "draft", "prompt": "x"}]}'
YAML = "steps:\n  - id: a\n    prompt: x\n  - id: b\n    prompt: y\n    needs: [a]\n"


def edges(plan):
    return {step.id: step.needs for step in plan.steps}


def problems(data):
    with pytest.raises(PlanError) as caught:
        Plan.parse(data if isinstance(data, str) else json.dumps(data))
    return caught.value.problems


@pytest.mark.parametrize("name", ["plan-v1.json", "plan-v1.yaml"])
def test_a_version_1_file_still_loads(name):
    assert Plan.load(SAMPLES / name) == Plan(
        goal="开发一个用户登录功能",
        steps=[
            Step(id="ui", prompt="Write the login page.", skills=["code"], estimate=20),
            Step(id="api", prompt="Write the login API.", worker="coder", priority=8),
            Step(id="docs", prompt="Describe the API.", needs=["api"], optional=True),
            Step(id="test", prompt="Do they fit? Say yes or no.", needs=["ui", "api"], votes=3),
        ],
    )


@pytest.mark.parametrize(
    "text",
    [
        f"<think>Perhaps {DRAFT}, or {{ not</think>\n{PLAN}",
        f"Perhaps {DRAFT}\n</think>\n{PLAN}",
        f"First {DRAFT}. No, here's a better one [1]:\n```json\n{PLAN}\n```\nUse {{it}}.",
        f'Steps:\n```\n{PLAN}\n```\nIt has {{"steps_count": 2}}.',
        f"Plan: {PLAN} Good luck: you need it.",
        f"Here it is:\n\n{PLAN}",
        PLAN.replace("}]}", "},],}")
        .replace("[{", "[ // it's short\n{")
        .replace(', "n', ', /* } */ "n'),
        PLAN.replace('"', "'"),
        PLAN.replace("needs", "Depends-On").replace("steps", "STEPS"),
        PLAN.replace('["a"]', '"a"'),
        PLAN.replace('["a"]', "[0]"),
        PLAN.replace('"id"', '"name"'),
        f'{{"reasoning": "so", "plan": {PLAN}}}',
        "\ufeff" + YAML.replace("\n", "\r\n\r\n"),
        f"# A plan\n---\n{YAML}",
        f"Sure!\n```yaml\n{YAML}```\n",
        'steps: [{"id": "a", "prompt": "x"}, {id: b, prompt: y, needs: a, worker: null}]',
        "- &first {id: a, prompt: x, needs: }\n- {<<: *first, id: b, prompt: y, needs: a}",
    ],
)
def test_a_plan_is_found_however_it_is_written(text):
    assert Plan.parse(text) == Plan.parse(PLAN)


def test_no_cut_off_json_is_accepted_even_after_a_whole_draft():
    for length in range(len(PLAN)):
        assert problems(PLAN[:length])
    for length in range(3, len(PLAN)):
        assert "cut off" in problems(f"{DRAFT} or rather {PLAN[:length]}")[0]
    assert problems(f"<think>{DRAFT}")


@pytest.mark.parametrize("key", ["agent", "worker"])
def test_assignments_are_read(key):
    plan = Plan.parse(json.dumps({"assignments": [{key: "coder", "subtask": "Write it."}]}))
    assert plan.steps == [Step(id="step0", prompt="Write it.", worker="coder")]


def positional(*needs):
    steps = [{"description": "x", "dependencies": n, "required_tools": ["code"]} for n in needs]
    return json.dumps(steps)


def test_positions_count_from_0_unless_only_1_works():
    plan = Plan.parse(positional([], [0], [0, 1]))
    assert edges(plan) == {"step0": [], "step1": ["step0"], "step2": ["step0", "step1"]}
    assert plan.steps[0].skills == ["code"]
    with pytest.warns(UserWarning, match="count from 1"):
        assert Plan.parse(positional([], [1], [1, 2])) == plan
    assert "step 'step1' needs '7'" in problems(positional([], [7]))[0]


def test_numbers_that_are_ids_are_not_positions():
    plan = Plan.parse('[{"id": 2, "task": "x"}, {"id": 1, "task": "y", "deps": [2]}]')
    assert edges(plan) == {"2": [], "1": ["2"]}


def test_yaml_does_not_turn_names_into_other_values():
    plan = Plan.parse("- {id: no, prompt: 12:30}\n- {id: 1.10, prompt: y, needs: [no]}")
    assert edges(plan) == {"no": [], "1.10": ["no"]}
    assert plan.steps[0].prompt == "12:30"


def test_every_problem_is_named_at_once():
    steps = [
        {"id": "api", "prompt": "x", "needs": ["ui"]},
        {"id": "ui", "prompt": "x", "needs": ["api"]},
        {"id": "test", "prompt": " ", "needs": ["api_", "test"], "priority": 11},
        {"id": "ui", "prompt": "x", "dependancies": ["api"]},
    ]
    assert problems(steps) == [
        "step 'test' has no prompt; give it some text",
        "step 'test' has a bad priority: input should be less than or equal to 10",
        "step 'ui' has the unknown key 'dependancies'; did you mean 'dependencies'?",
        "2 steps have the id 'ui'; give each its own",
        "step 'test' needs 'api_', which is not in the plan; did you mean 'api'?",
        "step 'test' needs itself, which is a cycle; remove that",
        "these steps form a cycle: 'api' -> 'ui' -> 'api'; remove one of those needs",
    ]


BOMB = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("", "no list of steps"),
        ('{"steps": []}', "has no steps"),
        ('{"steps": ["do it"]}', "must be an object"),
        (PLAN.replace('["a"]', '["a"], "needs": []'), "'needs' is given twice"),
        (YAML + "    needs: []\n", "'needs' is given twice"),
        (PLAN.replace('["a"]', '["a"], "deps": []'), "gives its needs twice"),
        (PLAN.replace('{"steps"', '{"edges": [], "steps"'), "unknown key 'edges'"),
        (PLAN.replace('{"steps"', '{"version": 4, "steps"'), "not version 4"),
        (YAML.replace("    needs", "\tneeds"), "line 6"),
        (f"{YAML}---\n{YAML}", "several YAML documents"),
        ("[" * 100_000, "nested more than 50"),
        ("steps: " + "[" * 100_000, "nested more than 50"),
        (BOMB, "aliases make the plan longer"),
        (" " * 4_000_001, "longer than 4,000,000"),
        (json.dumps([{"task": "x"}] * 10_001), "the most is 10,000"),
    ],
    ids=lambda value: value[:20].strip(),
)
def test_a_bad_plan_is_refused_with_its_cause(text, says):
    assert says in problems(text)[0]


def test_an_unreadable_file_is_named(tmp_path):
    with pytest.raises(PlanError, match=r"cannot read .*gone\.json"):
        Plan.load(tmp_path / "gone.json")
    (tmp_path / "packed.json").write_bytes(b"\x1f\x8b\x08\0\0\0")
    with pytest.raises(PlanError, match="save it as UTF-8"):
        Plan.load(tmp_path / "packed.json")


TRICKY = [*"{}[]\"'\\#:,-*&\n 中$", "```yaml\n", "```\n", "<think>", "</think>", "//", "null"]
tricky_text = st.lists(st.sampled_from([*TRICKY, "steps", "id", "prompt", "0"])).map("".join)


@given(tricky_text, st.sampled_from(["p.json", "p.yaml"]))
def test_any_prompt_survives_saving(tmp_path, text, name):
    plan = Plan(goal=text, steps=[Step(id="a", prompt=f"{text}.")])
    plan.save(tmp_path / name)
    assert Plan.load(tmp_path / name) == plan


@given(tricky_text, st.integers(0, len(PLAN)), st.sampled_from([PLAN, YAML]))
def test_damaged_text_gives_a_plan_or_a_plan_error(noise, at, text):
    try:
        assert Plan.parse(text[:at] + noise + text[at:]).steps
    except PlanError as error:
        assert error.problems


def test_a_plan_draws_its_steps_and_the_aggregation_node():
    plan = Plan.parse(PLAN)
    plan.steps.insert(0, Step(id="aggregate", prompt="A name that is taken.", needs=["a"]))
    assert set(plan.to_networkx().edges) == {
        ("a", "b"),
        ("a", "aggregate"),
        ("b", "aggregate_"),
        ("aggregate", "aggregate_"),
    }


def test_each_plan_that_a_real_model_wrote_gets_its_verdict(shared_data):
    for line in (shared_data / "model-plans.jsonl").read_text(encoding="utf-8").splitlines():
        case = json.loads(line)
        if case["verdict"] == "invalid":
            assert "'step" in problems(case["plan"])[0]
            continue
        with warnings.catch_warnings(record=True) as warned:
            warnings.simplefilter("always")
            plan = Plan.parse(json.dumps(case["plan"]))
        first = case["verdict"] == "from_one"
        assert len(warned) == first
        wanted = [[f"step{n - first}" for n in step["dependencies"]] for step in case["plan"]]
        assert [step.needs for step in plan.steps] == wanted


def test_a_message_stays_short_however_much_is_wrong():
    names = [f"summarise_the_report_{n}" for n in range(3000)]
    misspelt = [
        {"id": name, "prompt": "p", "needs": [name.replace("report", "reprt")]} for name in names
    ]
    misspelt[0]["needs"] = ["summarise_the_reprt_1234"]
    cycle = [{"id": name, "prompt": "p", "needs": [names[n - 1]]} for n, name in enumerate(names)]
    errors = [PlanError(problems(steps)) for steps in (misspelt, cycle)]
    assert [len(error.problems) for error in errors] == [3000, 1]
    assert all(len(str(error)) < 5000 for error in errors)
    assert "did you mean 'summarise_the_report_1234'" in errors[0].problems[0]
    assert str(errors[0]).endswith("and 2980 more")
    assert str(errors[1]).endswith("remove one of those needs")
