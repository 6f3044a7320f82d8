import subprocess
import sys

import pytest

from dagflow import DagflowError, Run, flow, task
from tests.views.reading import texts


@task
def work(*inputs):
    return 1


GRAPH = work.options(name="汇总 🎉")(work.options(name='a "b" <c>')())


@pytest.mark.parametrize(
    ("name", "start"), [("g.svg", b"<?xml"), ("g.PNG", b"\x89PNG"), ("new/g.pdf", b"%PDF")]
)
def test_dot_draws_the_format_that_the_suffix_names(program, tmp_path, name, start):
    program("dot")
    assert GRAPH.render(str(tmp_path / name)).read_bytes().startswith(start)


@pytest.mark.parametrize("suffix", ["dot", "gv", "mmd"])
def test_text_formats_are_utf8_and_need_no_dot(no_dot, tmp_path, suffix):
    assert "汇总 🎉" in GRAPH.render(tmp_path / f"g.{suffix}").read_bytes().decode("utf-8")


def test_a_missing_dot_program_is_named_with_the_ways_out(no_dot, tmp_path):
    with pytest.raises(DagflowError, match=r"`dot` program.*install.*\.html"):
        GRAPH.render(tmp_path / "g.png")
    assert not (tmp_path / "g.png").exists()


def test_an_unknown_suffix_lists_the_known_ones(tmp_path):
    with pytest.raises(DagflowError, match=r"'g\.docx'.*\.svg"):
        GRAPH.render(tmp_path / "g.docx")


def test_a_path_that_cannot_be_written_is_named(tmp_path):
    (tmp_path / "g.dot").mkdir()
    with pytest.raises(DagflowError, match=r"cannot write .*g\.dot"):
        GRAPH.render(tmp_path / "g.dot")


def test_a_notebook_still_shows_the_graph_with_no_dot(no_dot):
    shown = texts(GRAPH._repr_mimebundle_()["image/svg+xml"])
    assert {"汇总 🎉", 'a "b" <c>'} <= set(shown)


def test_mermaid_spells_its_own_syntax_as_entities():
    assert GRAPH.to_mermaid().splitlines() == [
        "flowchart LR",
        '  n0("a #34;b#34; #60;c#62;")',
        '  n1("汇总 🎉")',
        "  n0 --> n1",
    ]


def test_importing_the_views_loads_no_library():
    heavy = {"networkx", "graphviz", "rich", "anywidget", "opentelemetry", "IPython"}
    code = (
        "import sys, dagflow._views, dagflow._views.telemetry as t;"
        f"print(t.observer('run'), {heavy} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "None set()\n"


def test_a_long_loops_report_does_not_list_the_later_rounds_in_each_round(tmp_path):
    @flow
    def loop(_, left):
        return loop(work(), left - 1) if left else 0

    run = Run(loop(0, 300))
    run.result()
    assert run.render(tmp_path / "r.html").read_text(encoding="utf-8").count('work@200"') < 40
