import pytest

from dagflow import GraphError
from dagflow._launch.crew import Crew
from dagflow.workers import _folder


def test_a_team_file_holds_200_workers_and_no_more(tmp_path):
    def build(count):
        workers = "".join(f"- {{name: w{n}, instructions: Work.}}\n" for n in range(count))
        (tmp_path / "team.yaml").write_text(f"version: 1\nworkers:\n{workers}")
        return Crew(team=tmp_path / "team.yaml").build(offline=True)

    assert build(200).name == "team"
    with pytest.raises(GraphError, match="at most 200 workers"):
        build(201)


def test_too_much_text_is_refused_before_any_is_indexed(tmp_path, monkeypatch):
    for name in "abc":
        (tmp_path / f"{name}.txt").write_text("moon tide")
    monkeypatch.setattr(_folder, "MAX_TEXT", 20)
    folder = _folder.Folder(tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(_folder, "passages_of", lambda _: pytest.fail("it began to index"))
        with pytest.raises(GraphError, match="over 20 characters"):
            folder.search("moon")
    (tmp_path / "c.txt").unlink()
    assert {passage.source for passage in folder.search("moon").passages} == {"a.txt", "b.txt"}
