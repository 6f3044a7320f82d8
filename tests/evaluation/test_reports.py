import csv
import json
from xml.etree import ElementTree

import pandas
import pytest
from bs4 import BeautifulSoup

from dagflow import Agent, DagflowError, evaluate, task
from dagflow.models import FakeModel
from dagflow.scorers import exact


def scored(**scores):
    """Variants that get the given scores, case by case."""
    variants = {name: task(each.__getitem__, name="give") for name, each in scores.items()}
    cases = [{"input": n} for n in range(len(next(iter(scores.values()))))]
    return evaluate(variants, cases, score=lambda answer, _: answer, progress=False)


@pytest.mark.parametrize(
    ("scores", "low", "high"),
    [
        ([1] * 8 + [0] * 2, 0.4902, 0.9433),
        ([1] * 10, 0.7225, 1),
        ([0] * 10, 0, 0.2775),
        ([2, 4, 6], 4 - 4.303 * 2 / 3**0.5, 4 + 4.303 * 2 / 3**0.5),
        ([1, 2, 3, 4, 5, 6], 3.5 - 2.571 * 0.7638, 3.5 + 2.571 * 0.7638),
    ],
)
def test_the_interval_is_wilsons_or_students(scores, low, high):
    summary = scored(a=scores).summary["a"]
    assert (summary.low, summary.high) == pytest.approx((low, high), abs=2e-3)


@pytest.mark.parametrize(
    ("a", "b", "p"),
    [
        ([1] * 5, [0] * 5, 2 / 32),
        ([1] * 6 + [1, 0] * 10, [0] * 6 + [1, 0] * 10, 2 / 64),  # The intervals overlap widely.
        ([1] * 8 + [0] * 2, [0] * 8 + [1] * 2, 112 / 1024),
        ([0.5, 0.7, 0.3], [0.4, 0.5, 0.0], 2 / 8),
        ([1, 0], [1, 0], 1),
    ],
)
def test_the_test_of_a_difference_is_paired(a, b, p):
    found = scored(a=a, b=b)
    (difference,) = found.differences
    assert (difference.best, difference.p) == ("a", pytest.approx(p))
    assert difference.within_chance == (p > 0.05) != ("more than chance" in str(found))


def test_many_graded_cases_are_sampled_and_more_variants_raise_p():
    # Wilcoxon's table has p = 0.0479 for a rank sum of 25 among 15.
    gaps = [-n if n in (10, 15) else n for n in range(1, 16)]
    assert scored(a=gaps, b=[0] * 15).differences[0].p == pytest.approx(0.0479, abs=0.01)
    three = scored(b=[0] * 6, a=[1] * 6, c=[0] * 6).differences
    assert [(d.best, d.other, d.p) for d in three] == [("a", "b", 6 / 64), ("a", "c", 6 / 64)]


def test_the_text_has_the_table_the_finding_and_a_mark_for_each_variant():
    lines = str(scored(low=[0, 0, 0, 1], 高分=[1, 1, 1, 1])).splitlines()
    assert lines[3].split()[:7] == ["A", "low", "25%", "5%", "to", "70%", "0"]
    assert len(lines[3]) == len(lines[4]) + 2  # Each Chinese character takes two columns.
    assert "高分 does better than low on 3 cases and worse on 0. That is within chance" in lines[6]
    plot = [line.partition("|")[2].strip() for line in lines if "|" in line]
    assert plot == ["B", "", "", "", "", "", "A", "", ""]


@pytest.mark.parametrize("scores", [[7.0], [0], [-2.0, -2.0], [1e9, 0.5]])
def test_odd_scores_still_give_every_report(tmp_path, scores):
    found = scored(a=scores, b=scores)
    assert "score the same on every case" in str(found)
    assert "nan" not in found.save(tmp_path / "a.svg").read_text()
    data = json.loads(found.save(tmp_path / "a.json").read_text(), parse_constant=pytest.fail)
    assert [row["score"] for row in data["rows"]][::2] == scores


HOSTILE = ["=1+1", " @SUM(A1)", "-2+3", "<script>alert(1)</script>", "\x1b[2J\ud800", "-5", "你好"]


@pytest.fixture(scope="module")
def hostile():
    def refuse(text):
        raise ValueError("<i>\x1b[2J")

    echo = Agent("echo", model=FakeModel(lambda request: "ok", prices=(1, 1)))
    variants = {"<b>\x1b": task(lambda text: text), "=x": task(refuse), "priced": echo}
    cases = [{"input": text, "expected": text} for text in HOSTILE]
    return evaluate(variants, cases, score=exact, progress=False)


def test_text_stays_text_in_csv(hostile, tmp_path):
    with hostile.save(tmp_path / "rows.CSV").open(encoding="utf-8-sig", newline="") as file:
        rows = [*csv.DictReader(file)]
    assert [row["answer"] for row in rows[::3]] == [
        *("'=1+1", "' @SUM(A1)", "'-2+3", HOSTILE[3], r"\x1b[2J\ud800", "-5", "你好")
    ]
    assert (rows[1]["variant"], rows[1]["score"]) == ("'=x", "0.0")


def test_text_stays_text_in_the_page_the_plot_and_the_terminal(hostile, tmp_path):
    page = BeautifulSoup(hostile.save(tmp_path / "a.html").read_bytes(), "html.parser")
    assert not page.select("script, b, i") and HOSTILE[3] in page.text
    assert "Cases where the scores differ (7)" in page.text
    texts = {each.text for each in ElementTree.parse(hostile.save(tmp_path / "a.svg")).iter()}
    assert {r"<b>\x1b", "Score against cost of a case"} <= texts
    assert "\x1b" not in str(hostile) and "=x failed 7 cases: ValueError" in str(hostile)


def test_json_and_pandas_get_the_rows_as_they_are(hostile, tmp_path):
    rows = json.loads(hostile.save(tmp_path / "a.json").read_bytes())["rows"]
    assert [row["answer"] for row in rows[::3]] == HOSTILE
    assert pandas.DataFrame(scored(a=[1, 0]).rows).score.tolist() == [1, 0]


def test_an_unknown_format_is_refused(hostile):
    with pytest.raises(DagflowError, match=r"\.html, \.svg, \.csv or \.json"):
        hostile.save("report.png")
