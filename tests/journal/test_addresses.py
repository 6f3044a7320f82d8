"""What `journal=` accepts, and that its password goes nowhere but to the server."""

import traceback
from pathlib import Path

import pytest

from dagflow import JournalError, Run, run
from tests.support.cli import dagflow
from tests.support.postgres import PASSWORD, sql
from tests.support.tasks import inc

GRAPH = "from dagflow import approval\ngraph = approval(1)\n"


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("mysql://u:s3cret@HERE/db", "and no other"),
        ("sqlite:///runs.db", "and no other"),
        ("postgresql+psycopg://u:s3cret@HERE/db", "and no other"),
        ("jdbc:postgresql://HERE/db?password=s3cret", "and no other"),
        ("host=127.0.0.1 password=s3cret", "by its URL"),
        (Path("postgresql://u:s3cret@HERE/db"), "as text"),
        ("postgresql://u:a@s3cret@HERE/db", "%40 for @"),
        ("postgresql://u:s3cret/a@HERE/db", "%40 for @"),
        ("postgresql://u:a?s3cret@HERE/db", "%40 for @"),
        ("postgresql://u:s3cret%zz@HERE/db", "%40 for @"),
        ("postgresql://u:s3cret%ff@HERE/db", "%40 for @"),
        ("postgresql://HERE/db?password=a&s3cret", "%40 for @"),
        ("postgresql://HERE/db?password=a&s3cret=b", "%40 for @"),
        ("postgresql://u:s3cret@HERE/db?schema=a;b", "schema= in"),
        ("postgresql://u:s3cret@HERE/db?lease=0", "lease= in"),
        ("postgresql://tester:s3cret@HERE/postgres", "password authentication failed"),
        ("postgres://HERE/postgres?user=tester&pass%77ord=s3cret", "authentication failed"),
        (f"postgresql://tester:{PASSWORD}@HERE/typo", '"typo" does not exist'),
    ],
)
def test_a_bad_address_is_explained_with_no_password_and_no_folder(
    given, message, postgres, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    journal = type(given)(str(given).replace("HERE", f"127.0.0.1:{postgres.port}"))
    with pytest.raises(JournalError, match=message) as raised:
        run(inc(1), journal=journal)
    shown = "".join(traceback.format_exception(raised.value))
    assert "s3cret" not in shown and PASSWORD not in shown
    assert [*tmp_path.iterdir()] == []


def test_a_url_as_people_paste_it_names_the_same_journal(postgres):
    journal = postgres.journal()
    run(inc(1), journal=journal, id="r")
    for pasted in (journal.replace("postgresql", "Postgres"), f' "{journal}"\r\n'):
        assert Run.load(pasted, "r").result() == 2


@pytest.mark.long
def test_printed_commands_work_as_they_are_and_nothing_holds_the_password(postgres, tmp_path):
    (tmp_path / "g.py").write_text(GRAPH)
    journal, words = postgres.journal(), ("run", "--graph", "g.py", "--id", "r")
    safe, env = journal.replace(f":{PASSWORD}", ""), {"DAGFLOW_JOURNAL": journal}
    paused = dagflow(*words, "--journal", journal, cwd=tmp_path, expect=3).stderr
    assert f"dagflow resume r --journal '{safe}'" in paused and PASSWORD not in paused
    assert dagflow("approve", "r", cwd=tmp_path, env=env).stderr.endswith("dagflow resume r\n")
    done = dagflow("resume", "r", "--journal", safe, cwd=tmp_path, env={"PGPASSWORD": PASSWORD})
    assert done.stdout == "1\n"
    assert PASSWORD not in str(sql(journal, "SELECT * FROM runs, events"))
    assert not (tmp_path / ".dagflow").exists()
