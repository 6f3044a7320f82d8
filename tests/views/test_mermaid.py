import re

import pytest

from dagflow import Run, RunError, task


@task
def step(given=None, *, fails=False):
    if fails:
        raise ValueError("no good")


def layers(count, width):
    nodes = None
    for level in range(count):
        named = [step.options(name=f"work {level} {n}") for n in range(width)]
        nodes = [each(nodes, fails=(level, n) == (count - 1, 0)) for n, each in enumerate(named)]
    return nodes


@pytest.mark.parametrize(
    ("count", "width", "boxes"), [(2, 3, 6), (2, 24, 2), (600, 1, 300), (1, 1500, 1)]
)
def test_a_picture_is_folded_until_mermaid_draws_it_and_still_shows_the_failure(
    count, width, boxes
):
    job = Run(layers(count, width))
    with pytest.raises(RunError):
        job.result()
    text = job.to_mermaid()
    assert len(re.findall("-->|==>", text)) <= 500 and len(text) <= 50_000
    assert len(re.findall(r"^ +n\d+[(\[]", text, re.M)) == boxes
    assert f"✗ work {count - 1} 0" in text
