"""A tab or an odd space in YAML is read as a space, stays as text, or is named with its line."""

import re

import pytest

from dagflow import Plan, PlanError

PLAN = """\
# Towns
version: 2
goal: "Sizes"  # Of towns

steps:
  - id: towns
    tool: list_towns
    arguments:
      region: 北方 # Or another
      most: 3
  - {id: sizes, each: towns, tool: population, arguments: {town: {$from: towns}}}
  - id: note
    prompt: |
      Check.
      Sum.
    needs: [towns, 'sizes']
    inputs:
      - goal
"""
NAMES = {"\t": "tab", "\xa0": "no-break", "\u202f": "no-break", "\u3000": "full-width"}


def spoilt(space):
    """Each space or indent replaced, and one added to each line's end, with that line's number."""
    for pattern in (" ", "^ +", "(?<!\\.)$"):
        for found in re.finditer(pattern, PLAN, re.M):
            text = PLAN[: found.start()] + space * (len(found[0]) or 1) + PLAN[found.end() :]
            yield text, PLAN.count("\n", 0, found.start()) + 1


@pytest.mark.parametrize("space", NAMES)
def test_an_odd_space_anywhere_changes_nothing_or_is_named(space):
    expected = Plan.parse(PLAN)
    for text, line in spoilt(space):
        try:
            found = Plan.parse(text)
        except PlanError as error:
            said = rf"the plan is not valid YAML\. On line {line}, [\w ,-]*{NAMES[space]}[\w -]*"
            assert re.fullmatch(said, str(error)), text
        else:
            # In a block of text, a space past the key's indent is part of the text.
            assert [step.prompt.split() for step in found.steps] == [[], [], ["Check.", "Sum."]]
            assert found.model_dump(exclude={"steps": {2: {"prompt"}}}) == expected.model_dump(
                exclude={"steps": {2: {"prompt"}}}
            ), text


def test_a_plan_that_was_pasted_from_a_web_page_is_read():
    assert Plan.parse(PLAN.replace(" ", "\xa0")) == Plan.parse(PLAN)


@pytest.mark.parametrize(
    ("written", "prompt"),
    [
        ("10\xa0km\tnorth", "10\xa0km\tnorth"),
        ("Note:\xa0this", "Note:\xa0this"),
        ("item\xa0#3", "item\xa0#3"),
        ("'a\xa0# b'", "a\xa0# b"),
        ("|\n      a\n      \tb\n      \xa0c", "a\n\tb\n\xa0c"),
        ("|\n      甲\n      \u3000\u3000乙", "甲\n\u3000\u3000乙"),
    ],
)
def test_an_odd_space_inside_a_value_stays(written, prompt):
    assert Plan.parse(f"steps:\n  - prompt: {written}").steps[0].prompt == prompt


def test_a_harmless_tab_is_not_blamed_for_another_mistake():
    with pytest.raises(PlanError, match=r"On line 7: .* begins on line 6") as caught:
        Plan.parse("goal: |\n  a\n  \tb\nsteps:\n  - prompt: a\n    needs: [b\n")
    assert "tab" not in str(caught.value)
