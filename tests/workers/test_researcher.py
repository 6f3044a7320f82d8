import os
import re
import sys

import pytest

from dagflow import Agent, GraphError, Plan, Run, RunError, Step, Team, run
from dagflow.models import FakeModel, Message, OpenAIModel, ToolCall
from dagflow.workers import _folder, researcher
from tests.support.model_server import ModelServer
from tests.workers.parts import cites, pdf, read

TIDES = "The Moon pulls the oceans, and causes two tides a day."
RATING = "Self-rated confidence: 80%. Citations are not checked against their sources."
PAGE = """<meta charset="gbk"><title>Bees</title><script>hidden()</script><!-- hidden -->
<p>A honey<b>bee</b>
visits flowers.</p>蜜蜂<table><tr><td>queen</td><td>1</td></tr></table>"""


@pytest.fixture
def docs(tmp_path):
    folder = tmp_path / "docs"
    files = {
        "tides.txt": TIDES.encode(),
        "notes/Bread.MD": b"\xef\xbb\xbf# Bread\r\n\r\nYeast makes the dough rise.\r\n",
        "bees.html": PAGE.encode("gbk"),
        "glaciers.pdf": pdf("A preface.", "Glaciers carve the valleys."),
        "茶叶.md": "绿茶不经发酵，红茶是全发酵的。".encode(),
        "咖啡.txt": "咖啡豆在烘焙之前是绿色的。".encode(),
    }
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    return folder


def quoting(request):
    """Answers with the best passage that it was shown."""
    best = re.search(r"^\[(.+)\]\n((?s:.+?))\n(\n\[|</input>)", request.prompt, re.M)
    found = [{"topic": "Best", "summary": best[2], "sources": [best[1]]}] if best else []
    return {"findings": found, "confidence": 8}


def ask(docs, question):
    return run(researcher(FakeModel(quoting), docs=docs)(question))


@pytest.mark.parametrize(
    ("question", "source", "text"),
    [
        ("What causes the tide?", "tides.txt", TIDES),
        ("Why is the DOUGH rising?", "notes/Bread.MD", "# Bread\n\nYeast makes the dough rise."),
        ("honeybee", "bees.html", "Bees\nA honeybee visits flowers.\n蜜蜂\nqueen | 1"),
        ("What carves the valleys?", "glaciers.pdf#page=2", "Glaciers carve the valleys."),
        ("绿茶需要发酵吗？", "茶叶.md", "绿茶不经发酵，红茶是全发酵的。"),
        ("豆", "咖啡.txt", "咖啡豆在烘焙之前是绿色的。"),
        ('Moon" OR NEAR(* -', "tides.txt", TIDES),
    ],
)
def test_it_answers_from_a_folder_with_true_citations(question, source, text, docs):
    research = ask(docs, question)
    assert str(research) == f"- Best: {text} [{source}]\n\n{RATING}"
    assert research.sources == [source]


@pytest.mark.parametrize("question", ["quasars", "?!"])
def test_no_match_gives_no_finding_and_no_confidence(question, docs):
    research = ask(docs, question)
    assert (research.findings, research.confidence) == ([], 0)


def test_a_source_that_no_tool_returned_is_dropped_even_if_it_exists(docs):
    reply = cites("[Tides.txt]", "glaciers.pdf", "https://example.org/made-up", confidence=10)
    reply["findings"] += cites("bees.html", "glaciers.pdf#page=9")["findings"]
    research = run(researcher(FakeModel([reply]), docs=docs)("Moon valleys"))
    assert [finding.sources for finding in research.findings] == [["tides.txt", "glaciers.pdf"], []]
    assert research.confidence == 0.5
    assert "Summary. (no source)" in str(research)
    assert "no tool returned them: 3" in str(research)


def test_a_finding_with_no_topic_keeps_its_citation(docs):
    reply = cites("tides.txt")
    reply["findings"][0]["topic"] = ""
    research = run(researcher(FakeModel([reply]), docs=docs)("Moon"))
    assert str(research) == f"- Summary. [tides.txt]\n\n{RATING}"


def test_the_grammar_allows_only_the_sources_seen_so_far_unless_they_are_many(docs):
    def links() -> list[str]:
        return [f"https://example.org/{n}" for n in range(500)]

    search = ToolCall(name="search_docs", arguments={"query": "Moon"})
    model = FakeModel([search, ToolCall(name="links"), cites()])
    run(researcher(model, docs=docs, tools=[links])("quasars"))
    none, one, many = (r.grammar["$defs"]["_Claim"]["properties"] for r in model.requests)
    assert none["sources"]["maxItems"] == 0
    assert one["sources"]["items"] == {"enum": ["tides.txt"]}
    assert many["sources"]["items"]["type"] == "string"


def test_the_model_searches_and_reads_on_through_json_replies(docs):
    (docs / "long.txt").write_text("Filler words. " * 400 + "The end.")
    script = [
        {"tool": "search_docs", "arguments": {"query": "yeast"}},
        {"tool": "read_source", "arguments": {"source": "long.txt", "part": 2}},
        {"answer": cites("notes/Bread.MD", "long.txt")},
    ]
    with ModelServer(script) as server:
        model = OpenAIModel("m", base_url=server.url, native_tools=False)
        research = run(researcher(model, docs=docs)("quasars"))
    assert research.sources == ["notes/Bread.MD", "long.txt"]
    assert "The end.\n(part 2 of 2)" in server.requests[-1]["messages"][-1]["content"]


def test_a_model_that_never_stops_searching_is_made_to_answer(docs):
    again = ToolCall(name="search_docs", arguments={"query": "Moon"})
    model = FakeModel(lambda request: again if request.tools else cites("tides.txt"))
    assert run(researcher(model, docs=docs)("Moon")).sources == ["tides.txt"]
    assert len(model.requests) == 7


def test_nothing_outside_the_folder_or_hidden_in_it_is_read(docs, tmp_path):
    outside = tmp_path / "docs-private"
    outside.mkdir()
    for secret in (outside / "secret.txt", docs / ".secret.txt"):
        secret.write_text("password swordfish")
    (docs / "link.txt").symlink_to(outside / "secret.txt")
    (docs / "linked").symlink_to(outside)
    (docs / "loop.txt").symlink_to(docs / "loop.txt")
    os.mkfifo(docs / "pipe.txt")
    names = ["link.txt", "linked/secret.txt", "../docs-private/secret.txt", ".secret.txt"]
    names.append(str(outside / "secret.txt"))
    model = FakeModel([[read(name) for name in names], cites(*names)])
    research = run(researcher(model, docs=docs)("password"))
    assert "swordfish" not in repr(model.requests)
    assert research.sources == []
    assert "link.txt was not read: it is a link that leads out of the folder" in research.notes


@pytest.mark.parametrize(
    ("name", "data", "why"),
    [
        ("program.txt", bytes(range(256)), "not text"),
        ("torn.pdf", b"%PDF-1.4 nothing", "damaged"),
        ("scan.pdf", pdf(""), "OCR"),
        ("memo.docx", b"PK", "save it as text"),
        ("huge.txt", b"x" * 5001, "larger than"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_read_is_named_and_the_rest_are_used(
    name, data, why, docs, monkeypatch
):
    monkeypatch.setattr(_folder, "MAX_FILE_BYTES", 5000)
    (docs / name).write_bytes(data)
    research = ask(docs, "Moon")
    (note,) = research.notes
    assert (research.sources, note.startswith(name), why in note) == (["tides.txt"], True, True)


def test_a_folder_that_cannot_be_opened_is_named(docs, monkeypatch):
    def scandir(path, real=os.scandir):  # Permissions would not stop root.
        if path == str(docs / "notes"):
            raise PermissionError(13, "Permission denied", path)
        return real(path)

    monkeypatch.setattr(os, "scandir", scandir)
    assert ask(docs, "Moon").notes == ["notes/ was not read: Permission denied"]


def test_without_the_extra_text_is_read_and_the_install_command_is_named(docs, monkeypatch):
    for module in ("bs4", "pypdf"):
        monkeypatch.setitem(sys.modules, module, None)
    research = ask(docs, "Moon")
    assert research.sources == ["tides.txt"]
    assert ["pip install" in note for note in research.notes] == [True, True]


def test_a_missing_or_oversized_folder_is_refused(docs, monkeypatch):
    with pytest.raises(GraphError, match="must be a folder"):
        researcher(FakeModel([]), docs=docs / "absent")
    monkeypatch.setattr(_folder, "MAX_FILES", 3)
    with pytest.raises(RunError, match="name a smaller folder"):
        ask(docs, "Moon")


def test_changes_to_the_folder_are_seen(docs):
    worker = researcher(FakeModel(quoting), docs=docs)
    assert run(worker("Moon")).sources == ["tides.txt"]
    (docs / "tides.txt").write_text("Nothing now.")
    assert run(worker("Moon")).sources == []
    (docs / "茶叶.md").rename(docs / "tea.md")
    assert run(worker("红茶")).sources == ["tea.md"]


def test_with_no_sources_it_makes_one_call_and_cites_nothing():
    model = FakeModel(["The Moon does."])
    job = Run(researcher(model)("What causes tides?"))
    research = job.result()
    assert str(research) == "The Moon does.\n\n(No source was consulted.)"
    assert (research.sources, research.confidence, job.usage.calls) == ([], 0, 1)
    cut = run(researcher(FakeModel([Message(content="The", partial=True)]))("Why?"))
    assert (cut.partial, "cut off" in str(cut)) == (True, True)


@pytest.mark.parametrize("memory", ["messages", "blackboard", "conversation"])
def test_an_analyst_may_cite_what_an_earlier_researcher_found(memory, docs):
    analyst = researcher(FakeModel([cites("tides.txt", "bees.html")]), name="analyst")
    workers = [researcher(FakeModel(quoting), docs=docs), analyst]
    steps = [
        Step(id="find", prompt="Moon", worker="researcher"),
        Step(id="weigh", prompt="Weigh it.", worker="analyst", needs=["find"]),
    ]
    team = Team(workers, model=FakeModel(["Merged."]), memory=memory)
    job = Run(team.execute(Plan(steps=steps)))
    job.result()
    (weighed,) = [record.value for record in job.nodes.values() if record.name == "weigh"]
    assert weighed.sources == ["tides.txt"]


def test_a_url_counts_if_a_users_tool_gave_it_but_not_if_an_agent_said_it():
    def lookup() -> str:
        return "See https://example.org/tides."

    gossip = Agent("gossip", model=FakeModel(["See https://example.org/rumour"]))
    calls = [ToolCall(name="lookup"), ToolCall(name="gossip", arguments={"prompt": "?"})]
    urls = ["https://example.org/tides", "https://example.org/rumour", "https://example.org/t"]
    worker = researcher(FakeModel([calls, cites(*urls)]), tools=[lookup, gossip])
    assert run(worker("Tides")).sources == urls[:1]
