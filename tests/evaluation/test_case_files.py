import json

import pytest

from dagflow import GraphError, evaluate, task
from tests.support.cli import ROOT

SAMPLES = ROOT / "tests/samples"


@task
async def context_of(text, context=None):
    return context


def read(path):
    rows = evaluate({"a": context_of}, path, score=lambda *_: 1, progress=False).rows
    return [(row.case, row.input, row.answer, row.expected) for row in rows]


@pytest.mark.parametrize("name", ["cases-v1.jsonl", "cases-v1.csv"])
def test_the_frozen_samples_open(name):
    assert read(SAMPLES / name) == [
        ("1", "What is 6 times 7?", None, "42"),
        ("hours", 'When do we open, on a "normal" day?', "Open 9 to 5.", "9"),
        ("3", "一打鸡蛋多少钱？", None, "12.5"),
    ]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.CSV", '\ufeffInput , EXPECTED\r\n"a, b", 1\r\n\r\n,\r\n'),
        ("a.csv", "sep=;\nexpected;input\n1;a, b\n"),
        ("a.csv", 'Our cases,\n\n"input","expected",,\n"a, b",1,,'),
        ("a.csv", 'input,expected\r"a, b",1\rinput,expected\r'),
        ("a.tsv", "input\texpected\na, b\t1\n"),
        ("a.jsonl", '\ufeff\r\n{"Input": "a, b", "expected ": "1"}\r\n\r\n'),
        ("a.json", json.dumps([{"input": "a, b", "expected": "1"}], indent=2)),
        ("a.json", '{"input": "a, b", "expected": "1"}\n'),
    ],
)
def test_a_file_as_people_save_it_gives_the_same_cases(tmp_path, name, text):
    (path := tmp_path / name).write_bytes(text.encode())
    assert read(str(path)) == [("1", "a, b", None, "1")]


def test_a_line_break_inside_a_value_stays_in_it(tmp_path):
    (tmp_path / "a.csv").write_bytes(b'input\r\n"a\r\nb"\r\n')
    (tmp_path / "a.jsonl").write_text('{"input": "a\u2028b"}', encoding="utf-8")
    assert [read(tmp_path / name)[0][1] for name in ("a.csv", "a.jsonl")] == ["a\nb", "a\u2028b"]


@pytest.mark.parametrize(
    ("name", "content", "told"),
    [
        ("a.csv", b"question,answer\nWhy?,So\n", "no column is called 'input'"),
        ("a.csv", b"input,expected\na,1\nOne, two,3\n", "line 3 has more cells"),
        ("a.csv", b'input,expected\n"a\nb",1\n"c,2\nd,3\n', "line 4 is not CSV"),
        ("a.csv", b"input,expected\n,1\n", "line 2 has no 'input'"),
        ("a.csv", b"input,Input\na,b\n", "'input' twice"),
        ("a.csv", b"input;expected\na;1.250\n", "line 2 expects 1.250"),
        ("a.csv", b"input,expected\n", "no cases"),
        ("a.csv", "input;expected\na;1.250 €\n".encode(), "line 2 expects 1.250 €"),
        ("a.csv", b"PK\x03\x04\x14\0\0\0\x08\0", "not text"),
        ("a.jsonl", b'{"input": "a"}\n\n{"input": }\n', "line 3, column 11 is not JSON"),
        ("a.jsonl", b"[" * 100_000, "nested too deeply"),
        ("a.jsonl", b'"Why?"\n', "line 1 is a str"),
        ("a.xlsx", b"PK", "ends in .jsonl"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_file_is_refused_with_its_place(tmp_path, name, content, told):
    (path := tmp_path / name).write_bytes(content)
    with pytest.raises(GraphError, match=f"{name}.*{told}"):
        read(path)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(GraphError, match=r"cannot read .*none\.csv"):
        read(tmp_path / "none.csv")
