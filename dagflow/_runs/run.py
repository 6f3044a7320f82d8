"""The user's handle on a run."""

from __future__ import annotations

import builtins
import functools
import math
import os
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from itertools import islice
from types import TracebackType
from typing import (
    TYPE_CHECKING,
    Any,
    Generic,
    NoReturn,
    Self,
    TypedDict,
    TypeVar,
    Unpack,
    get_args,
    overload,
)

from dagflow._context import acting_user
from dagflow._drawable import Drawable
from dagflow._engine.answers import STEER, Decision, new_signal
from dagflow._engine.budget import Budget
from dagflow._engine.by_hand import by_id
from dagflow._engine.item_names import as_key, name_of
from dagflow._engine.settings import OnChange, Settings, check_tags, new_id
from dagflow._engine.steering import team_to_steer
from dagflow._errors import GraphError
from dagflow._graph.node import Node, arguments_of, ids_in
from dagflow._graph.primitives import Outcome
from dagflow._graph.spec import check_count, check_seconds
from dagflow._graph.tasks import sink_of
from dagflow._history.events import ABSENT, Box, revises
from dagflow._history.fold import Fold
from dagflow._history.lifecycle import Stage
from dagflow._history.records import (
    Event,
    NodeRecord,
    Progress,
    RunStatus,
    RunUsage,
    Snapshot,
    event_of,
)
from dagflow._history.requests import Requests
from dagflow._journal.store import Filter, Listing, Store
from dagflow._runs.items import ItemSession, NewOutcomes, NodesAndItems, batches_in, only_batch
from dagflow._runs.local_session import LocalSession
from dagflow._runs.outcome import outcome_of, transcript_of
from dagflow._runs.runner import Runner
from dagflow._runs.session import Cluster, Session, StoredSession

if TYPE_CHECKING:
    from dagflow._history.envelope import Envelope
    from dagflow._runs.comparison import RunComparison
    from dagflow._views import CriticalPath, Timeline
    from dagflow.models import Message
    from dagflow.models._calls import ModelCall


@dataclass(frozen=True)
class RunRecord:
    """A run as `Run.list` finds it. `updated` is when its status last changed."""

    id: str
    status: RunStatus
    title: str
    tags: dict[str, str]
    created: datetime
    updated: datetime


def record_of(run: Listing) -> RunRecord:
    created, updated = (datetime.fromtimestamp(time, UTC) for time in (run.created, run.updated))
    return RunRecord(run.id, run.status, run.title, run.tags, created, updated)


def filter_of(
    status: str | Iterable[str] | None = None,
    tags: Mapping[str, str] | None = None,
    since: datetime | None = None,
    until: datetime | None = None,
    before: str | None = None,
) -> Filter:
    """Checks what a user asked for."""
    statuses: list[Any] = [] if status is None else [status]
    if isinstance(status, Iterable) and not isinstance(status, str):
        statuses = [*status] or [status]
    for each in statuses:
        if each not in get_args(RunStatus):
            raise GraphError(f"a status is one of {', '.join(get_args(RunStatus))}, not {each!r}")
    check_tags(tags := {} if tags is None else tags)
    if not isinstance(before, str | None):
        raise GraphError("before= takes the id of the last run on the previous page")
    times = _seconds("since", since, -math.inf), _seconds("until", until, math.inf)
    return Filter(statuses, tags, *times, before)


def _seconds(name: str, when: object, default: float) -> float:
    if when is None:
        return default
    if not isinstance(when, datetime) or when.utcoffset() is None:
        raise GraphError(f"{name} takes a datetime with a time zone, such as datetime.now(UTC)")
    return when.timestamp()


_LONGEST_INSTRUCTION = 20_000
T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)
_Nodes = list[Any] | tuple[Any, ...] | dict[Any, Any]


class RunOptions(TypedDict, total=False):
    id: str | None
    title: str
    tags: Mapping[str, str]
    user: str | None
    deps: Any
    journal: str | os.PathLike[str] | None
    limit: int | None
    timeout: float | None
    budget: Budget | None
    fail_fast: bool
    retry_failed: bool
    on_change: OnChange
    reuse: str | Run[Any] | None
    values: Mapping[Any, Any]
    redo: Iterable[str]
    may_repeat: Iterable[str]
    keep_values: bool
    record_requests: bool
    max_nodes: int
    on_event: Callable[[Event], object] | None
    on_done: Callable[[Run[Any]], object] | None
    cluster: Cluster | None


class Run(Drawable, Generic[T_co]):
    """One run of a graph: start it, watch it, answer its approvals, and take its result.

    - `id`, `journal`: record the run in a SQLite file, or at a `postgresql://` URL. The same id
      resumes it.
    - `title`: what listings and pictures call it. By default, an agent's or a team's goal.
    - `deps`: connections and identity, for `current().deps`. They are never stored.
    - `tags`: texts to find the run by, from which a service or worker also makes its deps.
    - `user`: whom it is for. It gets the tag `user`, and that user's threads.
    - `limit`: the most tasks at once. With none, plain functions share 64 threads.
    - `timeout`: seconds until the run fails, counted afresh at each resume.
    - `budget`: the most that its model calls may spend.
    - `fail_fast`: cancel everything once the run can no longer succeed.
    - `retry_failed`: reopen a run that failed or was cancelled, or one with failed items.
    - `on_change`: "continue" resumes under a changed graph, and keeps all finished work.
    - `may_repeat`: finished tasks that such a change may make run again.
    - `reuse`: take the results of another run, or of its id, for the calls that are the same.
    - `values`: values to put in place of nodes, by node or id.
    - `redo`: nodes to run again all the same.
    - `keep_values`: if False, free each value once its consumers have ended.
    - `record_requests`: if False, keep no record of what models were asked.
    - `max_nodes`: refuse a larger run.
    - `on_event`, `on_done`: plain or async callbacks, given each `Event`, or the ended `Run`.
    - `cluster`: run on a `Temporal` cluster.
    """

    @overload
    def __init__(self, graph: Node[T_co], **options: Unpack[RunOptions]) -> None: ...
    @overload
    def __init__(self: Run[Any], graph: _Nodes, **options: Unpack[RunOptions]) -> None: ...
    def __init__(self, graph: Any, **options: Unpack[RunOptions]) -> None:
        if unknown := options.keys() - RunOptions.__optional_keys__:
            known = ", ".join(sorted(RunOptions.__optional_keys__))
            raise GraphError(f"a run has no option {min(unknown)!r}; the options are {known}")
        sink = sink_of(graph)
        on_event, on_done = options.pop("on_event", None), options.pop("on_done", None)
        cluster, id = options.pop("cluster", None), options.pop("id", None)
        rest: dict[str, Any] = {**options}
        for option in rest.keys() & {"redo", "may_repeat"}:
            rest[option] = (names,) if isinstance(names := rest[option], str) else (*names,)
        if isinstance(earlier := rest.get("reuse"), Run):
            rest |= _to_reuse(earlier, rest.get("journal"))
        rest.setdefault("title", _goal_of(sink))
        if "values" in rest:
            rest["values"] = by_id(sink, rest["values"])
        settings = Settings(new_id() if id is None else id, **rest)
        session = cluster._session(sink, settings) if cluster else LocalSession(sink, settings)
        done = functools.partial(on_done, self) if on_done else None
        self._attach(sink, session, Runner(session, on_event, done))

    def _attach(self, graph: Node[Any] | None, session: Session, runner: Runner) -> None:
        self._graph, self._session, self._runner = graph, session, runner

    @classmethod
    def load(cls, source: str | os.PathLike[str] | Cluster, id: str) -> Run[Any]:
        """A run in a journal or on a cluster, with no user code: inspect, draw, answer, cancel.

        Its values are plain JSON data. To go on with it, pass its graph and id to `Run`.
        """
        if not isinstance(source, str | os.PathLike):
            return run_of(source._load(id))
        store = Store.at(source)
        store.get(id)
        return run_of(StoredSession(id, store))

    @staticmethod
    def list(
        journal: str | os.PathLike[str],
        *,
        status: RunStatus | Iterable[RunStatus] | None = None,
        tags: Mapping[str, str] | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        before: str | None = None,
        limit: int = 100,
    ) -> builtins.list[RunRecord]:
        """A page of a journal's runs, newest first.

        They have that `status`, or one of those, and all the `tags`, and were created from `since`
        up to `until`. For the next page, pass the id of this one's last run as `before`.
        """
        check_count("limit", limit)
        if not isinstance(journal, str | os.PathLike):
            raise GraphError("Run.list takes a journal's path or URL")
        wanted = filter_of(status, tags, since, until, before)
        return [*map(record_of, Store.at(journal).runs(limit, wanted))]

    # Running

    def start(self) -> Self:
        """Run in the background and return at once. After any wait, it goes on by itself."""
        self._runner.start()
        return self

    def result(self) -> T_co:
        """Start if need be, wait, and give the value. It sleeps through a `delay`.

        Raises `RunError`, or `Paused` if the run waits only for approvals and signals.
        """
        return self._runner.wait(lambda: outcome_of(self, self._session))  # type: ignore[no-any-return]

    async def aresult(self) -> T_co:
        """`result`, on the caller's event loop. Cancelling this leaves the run resumable."""
        return await self._runner.follow(lambda: outcome_of(self, self._session))  # type: ignore[no-any-return]

    async def __aenter__(self) -> Self:
        """Run on the caller's event loop. Leaving the block waits; an error interrupts."""
        await self._runner.enter()
        return self

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        await self._runner.leave(interrupt=error is not None)

    def approve(self, node: str, *, value: Any = ABSENT) -> None:
        """Let a waiting approval through, with `value` in place of its own if you pass one."""
        self._decide(node, Decision(True, value, by=acting_user.get()))

    def reject(self, node: str, reason: str = "") -> None:
        """Fail a waiting approval. No retry or fallback follows."""
        self._decide(node, Decision(False, reason=reason, by=acting_user.get()))

    def send(
        self, name: str, value: Any = None, *, key: str | None = None, node: str | None = None
    ) -> None:
        """Give `value` to the `signal` node of that name, or keep it until there is one.

        To send the same `name` and `key` again does nothing, so a sender can safely retry. If
        several nodes wait for that name, `node` must say which.
        """
        signal = new_signal(name, value, key, self._session.now(), node)
        self._runner.act(lambda: self._session.send(signal))

    def steer(self, instruction: str, *, team: Node[Any] | str | None = None) -> None:
        """Have a team's planner change its plan, while its steps go on.

        It is recorded before this returns. `team` is needed only if several are at work.
        """
        if not (isinstance(instruction, str) and instruction.strip()):
            raise GraphError("an instruction is text that says what to change")
        if len(instruction) > _LONGEST_INSTRUCTION:
            raise GraphError(f"an instruction is at most {_LONGEST_INSTRUCTION:,} characters")
        if isinstance(team, Node):
            known = self._session.id_of(team) or (
                self._graph is not None and ids_in(self._graph).get(team)
            )
            team = known or self._id_of(team)
        id = team_to_steer(self._snapshot().nodes.values(), team)
        self.send(STEER, instruction.strip(), node=id)

    def cancel(self) -> None:
        """Cancel every unfinished node, and undo the finished tasks that have an undo."""
        self._runner.act(self._session.cancel)
        self._runner.finish_undoing()

    def fast_forward(self, seconds: float) -> None:
        """For tests: run until it pauses, and go on as if that many seconds had passed."""
        check_seconds("seconds", seconds, zero=True)
        if not isinstance(self._session, LocalSession):
            raise GraphError("fast_forward needs the run's graph, and no cluster")
        self._runner.fast_forward(seconds)

    def _decide(self, node: str, decision: Decision) -> None:
        waiting = [record.id for record in self.waiting]
        if node not in waiting:
            others = ", ".join(map(repr, waiting[:10])) or "none"
            raise GraphError(f"{node!r} is not waiting for approval; those that are: {others}")
        self._runner.act(lambda: self._session.decide(node, decision))

    # Watching

    @property
    def id(self) -> str:
        """Names the run in its journal."""
        return self._session.id

    @property
    def tags(self) -> dict[str, str]:
        """The tags that it was started with. Whoever resumes it can make its deps from them."""
        with self._folded() as fold:
            return {**(self._session.tags if fold.started is None else fold.tags)}

    @property
    def status(self) -> RunStatus:
        """`pending` (also once interrupted), `running`, `paused`, or how it ended."""
        self._runner.refresh()
        return self._session.status()

    @property
    def progress(self) -> Progress:
        """How many nodes are in each state, with `done` and `total`."""
        with self._folded() as fold:
            return fold.progress

    @property
    def nodes(self) -> Mapping[str, NodeRecord]:
        """Each node's record, by id. The mapping stays current; a record is of one moment."""
        if self._session.log.status() != "succeeded":  # A loop over the nodes asks for each.
            self._runner.refresh()
        return NodesAndItems(self._session)

    @property
    def waiting(self) -> builtins.list[NodeRecord]:
        """The approvals that wait for an answer. The question is in `metadata["question"]`."""
        self._runner.refresh()
        return self._session.approvals()

    @property
    def wakes_at(self) -> datetime | None:
        """The earliest deadline of a node that is waiting."""
        with self._folded() as fold:
            return None if fold.wakes_at is None else datetime.fromtimestamp(fold.wakes_at, UTC)

    @property
    def usage(self) -> RunUsage:
        """Model calls, tokens and cost: in all, `by_model` and `by_worker`."""
        with self._folded() as fold:
            return fold.usage

    @property
    def messages(self) -> builtins.list[Envelope]:
        """What passed between agents, in order."""
        from dagflow._history.envelope import envelopes

        return envelopes(self._snapshot())

    def transcript(self, node: str | None = None) -> builtins.list[Message]:
        """An agent's messages so far, tool turns included, fit to pass as `history=`.

        `node` is the agent's id, which is needed only if the graph itself calls several.
        """
        self._runner.refresh()
        with self._session.lock:
            return transcript_of(self._session.conversations(), node)

    def events(self, *, after: int = 0) -> Iterator[Event]:
        """Events past that `seq`, until the run ends or pauses. Starts a run that is new."""
        return map(event_of, self._runner.entries(after))

    async def aevents(self, *, after: int = 0) -> AsyncIterator[Event]:
        """`events`, for async code."""
        async for entry in self._runner.aentries(after):
            yield event_of(entry)

    def items(self, node: Node[Any] | str | None = None) -> Iterator[Outcome[Any]]:
        """The outcomes of an `each`, as they end. It starts the run, and raises as `result` does.

        `node` is needed only if the run has several.
        """
        runner, after = self.start()._runner, 0
        fresh = NewOutcomes(self._session, id := self._batch_id(node))
        while True:
            seen = runner.moved.count
            for entry in runner.entries(after):
                after = entry.seq
                yield from fresh.after(entry)
                if (entry.kind, entry.node) == ("succeeded", id) and self._has_ended(id):
                    yield from fresh.rest(self[id])
                    return
            if not self._goes_on(id):
                return
            runner.moved.past(seen, 1.0)

    async def aitems(self, node: Node[Any] | str | None = None) -> AsyncIterator[Outcome[Any]]:
        """`items`, for async code."""
        runner, after = self._runner, 0
        await runner._off_loop(runner.start)
        fresh = NewOutcomes(self._session, id := self._batch_id(node))
        while True:
            seen = runner.moved.count
            async for entry in runner.aentries(after):
                after = entry.seq
                for outcome in fresh.after(entry):
                    yield outcome
                if (entry.kind, entry.node) == ("succeeded", id) and self._has_ended(id):
                    for outcome in fresh.rest(self[id]):
                        yield outcome
                    return
            if not await runner._off_loop(self._goes_on, id):
                return
            await runner.moved.apast(seen, 1.0)

    def _has_ended(self, id: str) -> bool:
        """An earlier end may have been made void by a retry."""
        log = self._session.log
        return (
            not any(map(revises, log.entries[log.visible :]))
            and self.nodes[id].status == "succeeded"
        )

    def _goes_on(self, id: str) -> bool:
        """Raises if the run has stopped short of this node."""
        stage = self._runner.look()
        if stage is Stage.ASKING or stage is Stage.ENDED or self._runner.is_left_alone:
            if (error := self._runner.error) is not None:
                raise error
            if self._session.status() != "succeeded":
                outcome_of(self, self._session)
            if self.nodes[id].status != "succeeded":
                self[id]
        return True

    def item(self, key: Any, node: Node[Any] | str | None = None) -> Run[Any]:
        """The record of the item with that key, to read or draw as a run of its own."""
        id, name = self._batch_id(node), name_of(as_key(key))
        if not (entries := self._session.item_events(id, name)):
            raise GraphError(
                f"{id!r} has no record of an item {key!r}; pass an outcome's `key`. With no "
                "journal, a script keeps only those of the items that failed or asked a model"
            )
        return run_of(ItemSession(f"{self.id}/{id}/{name}", entries))

    def _batch_id(self, node: Node[Any] | str | None) -> str:
        if isinstance(node, str):
            return node
        self._runner.refresh()
        if self._graph is not None:  # It may have yet to start.
            own = {n: id for n, id in ids_in(self._graph).items() if n._spec.kind == "each"}
            if node in own or (node is None and own):
                id = (
                    own[node]
                    if node is not None
                    else only_batch([*own.values()], own.get(self._graph))
                )
                return self._session.id_of(next(n for n in own if own[n] == id)) or id
        if node is not None:
            return self._id_of(node)
        with self._folded() as fold:
            return only_batch(batches_in(fold.nodes), fold.sink)

    def __getitem__(self, node: Node[Any] | str) -> Any:
        """The value of a node that has succeeded, given the node or its id."""
        record = self.nodes[self._id_of(node)]
        if record.status != "succeeded":
            cause = f" ({record.error})" if record.error else ""
            raise GraphError(f"{record.id!r} has no value: it is {record.status}{cause}")
        value = held.get() if isinstance(held := record._value, Box) else held
        if value is ABSENT:
            raise GraphError(f"the value of {record.id!r} was freed; leave keep_values on")
        return value

    def __iter__(self) -> NoReturn:
        raise TypeError("a run cannot be iterated; use its nodes, or its result()")

    def _id_of(self, node: Node[Any] | str) -> str:
        id = self._session.id_of(node) if isinstance(node, Node) else node
        if id is None or id not in self.nodes:
            some = ", ".join(islice(self.nodes, 10)) or "none, as it has not started"
            raise GraphError(f"run {self.id!r} has no node {node!r}; the ids include: {some}")
        return id

    def calls(self, node: Node[Any] | str | None = None) -> builtins.list[ModelCall]:
        """Each call that this run made to a model, or those of one node and all inside it.

        They are in the order in which they ended. A reused or cached reply took no call.
        """
        from dagflow.models._calls import calls_in

        snapshot, id = self._snapshot(), None if node is None else self._id_of(node)
        requests = snapshot.requests or Requests((), 0)
        calls = calls_in(
            requests, requests.events.values() if id is None else snapshot.asked_in(id)
        )
        for batch in batches_in(snapshot.nodes):
            logs: Iterable[Any] = ()
            if id is None or f"{batch}/".startswith(f"{id}/"):
                logs = self._session.all_item_events(batch)
            elif id.startswith(f"{batch}/"):
                logs = [self._session.item_events(batch, id[len(batch) + 1 :].partition("/")[0])]
            for entries in logs:
                item = run_of(ItemSession("", entries))
                calls += item.calls(id if id and id.startswith(f"{batch}/") else None)
        return calls

    def compare(self, earlier: Run[Any]) -> RunComparison:
        """What changed since another run, why each node ran, and the time and cost of both."""
        from dagflow._runs.comparison import compare

        if not isinstance(earlier, Run):
            raise GraphError("compare takes a Run; open a stored one with Run.load(journal, id)")
        return compare(earlier._snapshot(), self._snapshot())

    def timeline(self) -> Timeline:
        """A Gantt chart by worker. It shows itself in a notebook, and has `render(path)`."""
        from dagflow._views import timeline

        return timeline(self._snapshot())

    def critical_path(self) -> CriticalPath:
        """The nodes that set the run's length, and the time that they waited for slots."""
        from dagflow._views import critical_path

        return critical_path(self._snapshot())

    def to_rows(self) -> builtins.list[dict[str, Any]]:
        """One flat dict for each node, as `pandas.DataFrame` takes."""
        from dagflow._views import rows

        return rows(self._snapshot())

    def _folded(self) -> AbstractContextManager[Fold]:
        """The run's records, up to date and held still."""
        self._runner.refresh()
        return self._session.log.folded()

    def _version(self) -> int:
        """The number of its events, which grows whenever its snapshot changes."""
        self._runner.refresh()
        return self._session.log.visible

    def _snapshot(self) -> Snapshot:
        status = self.status
        with (log := self._session.log).folded() as fold:
            if fold.nodes or self._graph is None:
                return replace(fold.snapshot(status), requests=Requests(log.entries, log.visible))
        return self._graph._snapshot()

    def _repr_mimebundle_(self, **_: Any) -> Any:
        from dagflow._views import live

        return live(self)

    def _ipython_display_(self) -> None:
        from dagflow._views import display_live

        display_live(self)

    def __repr__(self) -> str:
        return f"<Run {self.id!r} {self.status} {self.progress}>"


def _to_reuse(earlier: Run[Any], journal: Any) -> dict[str, Any]:
    session = earlier._session
    if not isinstance(session, StoredSession):
        raise GraphError("a run on a cluster cannot be reused; use a journal")
    if journal is not None and Store.at(journal) is not session.store:
        raise GraphError(f"run {earlier.id!r} is not in that journal; leave out journal=")
    if session.store is not None:
        return {"reuse": earlier.id, "journal": session.store.journal}
    if not (isinstance(session, LocalSession) and session.can_be_reused):
        raise GraphError(
            "only a notebook's runs note what their calls rest on with no journal; to reuse "
            "this one, give it journal="
        )
    return {
        "reuse": earlier.id,
        "reused_events": session.log.page(0),
        "reused_items": session.shelves,
    }


def _goal_of(sink: Node[Any]) -> str:
    args, _ = arguments_of(sink)
    is_asked = sink._spec.role in ("agent", "team", "pattern") and args and type(args[0]) is str
    return str(args[0][:1000]) if is_asked else ""


def run_of(session: Session) -> Run[Any]:
    """A handle on a run that was started elsewhere."""
    run: Run[Any] = Run.__new__(Run)
    run._attach(None, session, Runner(session))
    session.refresh()
    return run


def listing_of(source: str | os.PathLike[str] | Cluster, id: str) -> Listing:
    if isinstance(source, str | os.PathLike):
        return Store.at(source).get(id)
    return source._listing(id)


@overload
def run(graph: Node[T], **options: Unpack[RunOptions]) -> T: ...
@overload
def run(graph: _Nodes, **options: Unpack[RunOptions]) -> Any: ...
def run(graph: Any, **options: Unpack[RunOptions]) -> Any:
    """Run a graph and give its value, also under a running event loop. Takes `Run`'s options."""
    return Run(graph, **options).result()


@overload
async def arun(graph: Node[T], **options: Unpack[RunOptions]) -> T: ...
@overload
async def arun(graph: _Nodes, **options: Unpack[RunOptions]) -> Any: ...
async def arun(graph: Any, **options: Unpack[RunOptions]) -> Any:
    """`run`, on the caller's asyncio or trio loop."""
    return await Run(graph, **options).aresult()
