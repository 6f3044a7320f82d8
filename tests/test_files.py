"""Each kind of text file that users hand over, in the encodings that their programs save."""

import pytest

from dagflow import GraphError, Plan, evaluate, run, task
from dagflow._dot.syntax import read_file
from dagflow._launch.crew import Crew
from dagflow._launch.inputs import read_inputs
from dagflow.models import FakeModel
from dagflow.workers import researcher
from tests.workers.parts import cites

CHINESE, FRENCH = "请总结这篇文章的主要内容。", "Où est le café, près de la gare ?"
SAVED = [
    ("gbk", CHINESE),
    ("cp1252", FRENCH),
    ("cp932", "日本の首都はどこですか"),
    ("cp1251", "Какая столица России"),
    *((encoding, CHINESE + FRENCH) for encoding in ("utf-8", "utf-8-sig", "utf-16", "utf-16-le")),
    ("utf-8", "1+AGE-2 and ~{<:Ky2;S{#,NpJ)l6HK!#~}"),  # They only look like UTF-7 and HZ.
]


def case(path):
    return evaluate({"a": task(str)}, path, score=lambda *_: 1, progress=False).rows[0].input


def prompt(path):
    return Plan.load(path).steps[0].prompt


def instructions(path):
    return Crew(team=path).build(offline=True).workers[0].instructions


def material(path):
    return read_inputs([str(path)], text_only=True)[path.name].removeprefix("Tides and the moon. ")


def passage(path):
    model = FakeModel([cites(path.name)])
    run(researcher(model, docs=path.parent)("Tides"))
    return model.requests[0].prompt.partition("Tides and the moon. ")[2].splitlines()[0]


@pytest.mark.parametrize(("encoding", "words"), SAVED)
@pytest.mark.parametrize(
    ("name", "text", "read"),
    [
        ("cases.csv", 'input;expected\n"%s";yes\n', case),
        ("cases.jsonl", '{"input": "%s"}\n', case),
        ("plan.yaml", 'steps:\n- id: a\n  prompt: "%s"\n', prompt),
        ("plan.dot", 'digraph {\n  a [prompt="%s"]\n}\n', prompt),
        ("team.yaml", 'version: 2\nworkers:\n- name: a\n  instructions: "%s"\n', instructions),
        ("input.txt", "Tides and the moon. %s\n", material),
        ("note.md", "Tides and the moon. %s\n", passage),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_a_file_gives_the_same_text_however_it_was_saved(
    name, text, read, encoding, words, tmp_path
):
    (path := tmp_path / name).write_text(text % words, encoding=encoding, newline="\r\n")
    assert read(path) == words


@pytest.mark.parametrize("text", ["\x1b[31mred\x1b[0m", "plain " * 100_000 + "é"], ids=len)
def test_utf8_is_read_whatever_it_holds(text, tmp_path):
    (path := tmp_path / "log.txt").write_text(text, encoding="utf-8")
    assert material(path) == text


def test_a_huge_file_is_refused_unread(tmp_path):
    with (path := tmp_path / "huge.dot").open("wb") as file:
        file.truncate(10**9)
    with pytest.raises(GraphError, match=r"huge\.dot: it is over 16 MB"):
        read_file(path)
