"""A researcher searches for its prompt, lets the model search and read on, then checks citations.

The first search is not left to the model, since a small one often calls no tool at all.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from copy import deepcopy
from dataclasses import replace
from os import PathLike
from typing import Any, Unpack

from pydantic import BaseModel, Field

from dagflow._agents import Agent
from dagflow._agents.calls import Models
from dagflow._agents.conversation import Conversation, Output, Setup, ToolResult, bounded_output
from dagflow._errors import GraphError
from dagflow._graph import Node, Outcome, Task
from dagflow._graph.internal import tolerate
from dagflow._prompting.history import History
from dagflow._prompting.text import to_text
from dagflow._tools.tool import Tool, required_text
from dagflow.models import Message, ToolCall
from dagflow.models._json_tools import closed_object
from dagflow.workers import _prompts
from dagflow.workers._documents import Found
from dagflow.workers._folder import Folder
from dagflow.workers._results import Finding, Research
from dagflow.workers._specialist import Assignment, Options, Specialist, results_in
from dagflow.workers._web import Web

_LOOKUPS = 6  # Searches and reads that the model may ask for.
_MOST_CHOICES = 100  # Sources in a grammar. A tool can return thousands of URLs.
_URL = re.compile(r"""https?://[^\s<>"'`\\\]，。；）]+""")
_KEYWORDS = "research search find investigat analy compar 研究 调研 搜索 查找 调查 分析 比较"


def researcher(
    model: Models,
    *,
    docs: str | PathLike[str] | None = None,
    search: str | None = None,
    allow_networks: Iterable[str] = (),
    **options: Unpack[Options],
) -> Agent[Research]:
    """An agent that answers with `Research`, citing only sources that a tool returned.

    `docs` is a folder of text, Markdown, HTML and PDF files. `search` is the URL of a SearXNG
    service. Pages at private addresses are refused, but for ranges in `allow_networks`. With no
    sources it makes one model call and cites nothing. `options` are those of `Agent`.
    """
    folder = None if docs is None else Folder(docs)
    return Researcher(model, folder, Web(search, allow_networks) if search else None, options)


class _Claim(BaseModel):
    topic: str
    summary: str
    sources: list[str]


class Findings(BaseModel):
    findings: list[_Claim]
    confidence: float = Field(ge=0, le=10, json_schema_extra={"type": "integer"})


class Researcher(Specialist[Research]):
    def __init__(
        self, model: Models, folder: Folder | None, web: Web | None, options: Options
    ) -> None:
        sources = (_prompts.FROM_DOCS if folder else "") + (_prompts.FROM_WEB if web else "")
        own = Options(
            name="researcher",
            instructions=_prompts.RESEARCHER,
            description=_prompts.RESEARCHER_DESCRIPTION.format(sources=sources),
            skills=["search", "analyze"],
            keywords=_KEYWORDS.split(),
            limit=3,
        )
        super().__init__(model, own, options, folder and str(folder.root), web and web.name)
        self._cited = bounded_output(self.name, Findings, items=5, characters=400)
        self._searches: list[Task[Found]] = []
        self._read_file = self._read_page = None
        if folder:
            search = self._task(folder.search, "search_docs", description=_prompts.SEARCH_DOCS)
            self._searches.append(search)
            self._read_file = self._task(folder.read, "read_doc")
        if web:
            search = self._task(web.search, "search_web", description=_prompts.SEARCH_WEB, retry=1)
            self._searches.append(search)
            self._read_page = self._task(web.read, "read_page")
        self._lookups = {"read_source", *(search.name for search in self._searches)}
        if self._searches and (taken := self._lookups & {tool.name for tool in self._tools}):
            raise GraphError(f"{self.name!r} has its own tool called {min(taken)!r}; rename yours")
        self._on_found = self._flow(self._read_found, "found")

    def _open(self, prompt: Any, context: Any, history: History, setup: Setup) -> Assignment:
        has_sources = self._searches or self._tools or _inherited([prompt, context])
        rule = _prompts.CITE if has_sources else _prompts.NO_SOURCES
        setup = replace(
            setup,
            instructions=f"{rule}\n\n{setup.instructions}".strip(),
            output=self._cited if has_sources else None,
        )
        return super()._open(prompt, context, history, setup)

    def _begin(self, talk: Conversation) -> Node[Any]:
        if not self._searches:
            return self._ask(talk)
        first = [search(talk.prompt) for search in self._searches]
        return self._on_found(talk, tolerate(first, need=1))

    def _read_found(self, talk: Assignment, outcomes: list[Outcome[Found]]) -> Node[Any]:
        found = [
            o.value or Found(passages=[], notes=[f"a search failed: {o.error}"]) for o in outcomes
        ]
        named = {f"({s.name})": str(each) for s, each in zip(self._searches, found, strict=True)}
        linked = {*_urls(to_text(talk.given)), *(p.source for f in found for p in f.passages)}
        tools = [*talk.setup.tools, *map(self._search_tool, self._searches), self._reader(linked)]
        setup = replace(talk.setup, tools=tools)
        return self._ask(replace(talk, setup=setup, inputs=talk.inputs | named, progress=found))

    def _ask(self, talk: Conversation, corrects: str | None = None) -> Node[Any]:
        assert isinstance(talk, Assignment)
        if talk.setup.output is not None:
            talk = replace(talk, setup=replace(talk.setup, output=self._citing(self._known(talk))))
        return super()._ask(talk, corrects)

    def _citing(self, known: list[str]) -> Output:
        """A small model invents URLs, so its grammar allows only the sources that it has seen."""
        if len(known) > _MOST_CHOICES:
            return self._cited
        grammar: Any = deepcopy(self._cited.grammar)
        sources = grammar["$defs"]["_Claim"]["properties"]["sources"]
        sources |= {"items": {"enum": known}} if known else {"maxItems": 0}
        return replace(self._cited, grammar=grammar)

    def _known(self, talk: Assignment) -> list[str]:
        first = [passage.source for found in talk.progress or [] for passage in found.passages]
        return list(dict.fromkeys([*first, *self._returned(talk.results), *_inherited(talk.given)]))

    def _may_look(self, calls: Sequence[ToolCall]) -> bool:
        return sum(call.name in self._lookups for call in calls) < _LOOKUPS

    def _search_tool(self, search: Task[Found]) -> Tool:
        def wire(arguments: dict[str, Any]) -> Node[Found]:
            return search(required_text(arguments, "query"))

        schema = closed_object(query={"type": "string"})
        return Tool(search.name, search.description, schema, wire, self._may_look)

    def _reader(self, linked: set[str]) -> Tool:
        def wire(arguments: dict[str, Any], _: Any, results: Sequence[ToolResult]) -> Node[Found]:
            source, part = _bare(required_text(arguments, "source")), arguments.get("part", 1)
            if type(part) is not int:
                raise ValueError("part: a whole number is required")
            if self._read_file and not _URL.match(source):
                return self._read_file(source, part)
            # A URL of the model's own making could carry off what it has read.
            if self._read_page and (source in linked or source in self._returned(results)):
                return self._read_page(source, part)
            raise ValueError("source: give one that a search returned")

        schema = closed_object(source={"type": "string"}, part={"type": "integer"})
        return Tool("read_source", _prompts.READ, schema, wire, self._may_look, informed=True)

    def _returned(self, results: Sequence[ToolResult]) -> list[str]:
        """The sources of passages, and the URLs that the user's own tools gave."""
        sources, own = [], {tool.name for tool in self._tools}
        for result in results:
            if isinstance(result.value, Found):
                sources += [passage.source for passage in result.value.passages]
            elif isinstance(result.value, Research):
                sources += result.value.sources
            elif result.call.name in own and not isinstance(result.value, Message):
                sources += _urls(to_text(result.value))
        return sources

    def _deliver(self, talk: Assignment, answer: Findings | Message) -> Any:
        if isinstance(answer, Message):
            research = Research(
                findings=[Finding(topic="", summary=answer.content)],
                confidence=0,
                notes=["No source was consulted."],
                partial=answer.partial,
            )
            return self._end(talk, research)
        first: list[Found] = talk.progress or []
        later = results_in([result.value for result in talk.results], Found)
        notes = [note for found in (*first, *later) for note in found.notes]
        return self._end(talk, _checked(answer, self._known(talk), list(dict.fromkeys(notes))))


def _checked(answer: Findings, known: list[str], notes: list[str]) -> Research:
    # A PDF may be cited without its page.
    exact = [*known, *(source.partition("#page=")[0] for source in known)]
    spellings = {source.casefold(): source for source in exact} | {s: s for s in exact}
    findings, dropped = [], 0
    for claim in answer.findings:
        forms = ((cited, _bare(cited), _bare(cited).casefold()) for cited in claim.sources)
        matches = [next(filter(None, map(spellings.get, each)), None) for each in forms]
        dropped += matches.count(None)
        sources = list(dict.fromkeys(filter(None, matches)))
        findings.append(Finding(topic=claim.topic, summary=claim.summary, sources=sources))
    if dropped:
        notes = [*notes, f"Citations dropped, as no tool returned them: {dropped}"]
    backed = sum(bool(finding.sources) for finding in findings) / max(len(findings), 1)
    confidence = round(answer.confidence / 10 * backed, 2)
    return Research(findings=findings, confidence=confidence, notes=notes)


def _inherited(given: Any) -> list[str]:
    return [source for research in results_in(given, Research) for source in research.sources]


def _urls(text: str) -> list[str]:
    """Each with and without the punctuation after it, which may or may not be part of it."""
    return [form for url in _URL.findall(text) for form in (url, url.rstrip(".,;:!?)"))]


def _bare(source: str) -> str:
    source = source.strip()
    return source[1:-1] if source.startswith("[") and source.endswith("]") else source
