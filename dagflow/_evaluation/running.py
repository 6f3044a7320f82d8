"""Starts an evaluation's run, or takes it up again."""

from __future__ import annotations

import os
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from dagflow._engine.budget import Budget
from dagflow._errors import GraphError, JournalError, RunError
from dagflow._evaluation.cases import Case, cases_of, read_cases
from dagflow._evaluation.graph import Scorer, Trials
from dagflow._evaluation.result import Evaluation, report_of
from dagflow._evaluation.rows import row_of
from dagflow._formats.evaluations import OlderRows
from dagflow._graph import Task
from dagflow._graph.each import each_node
from dagflow._graph.spec import check_count
from dagflow._history.records import Event
from dagflow._journal.store import Launch, Store
from dagflow._runs.run import Run, RunOptions
from dagflow._views.terminal import Encodable
from dagflow._views.text import one_line

_BATCH = "rows"
_SECONDS_LIVE, _SECONDS_IN_A_LOG = 0.1, 5.0  # The least between two updates.
_REST = 20  # Times the CPU time of an update, which reads every row.


def _line(found: Evaluation) -> tuple[int, str]:
    done = sum(row.score is not None for row in found.rows)
    facts, shown = [f"{done:,}/{len(found.rows):,} rows"], report_of(found).score
    facts += [f"{one_line(name, 24)} {shown(each.score)}" for name, each in found.summary.items()]
    if failed := sum(row.error is not None for row in found.rows):
        facts.append(f"{failed:,} failed")
    return done, ", ".join(facts)


@contextmanager
def showing_progress(read: Callable[[], Evaluation]) -> Iterator[Callable[[], None]]:
    """Gives a function to call whenever a row is finished."""
    console = Console(stderr=True, highlight=False)
    if console.is_jupyter:
        from IPython.display import display

        cell = display({"text/plain": "Starting"}, raw=True, display_id=True)  # type: ignore[no-untyped-call]

        def in_cell() -> None:
            cell.update({"text/plain": _line(read())[1]}, raw=True)

        yield _throttled(in_cell, _SECONDS_LIVE)
        in_cell()
    elif console.is_terminal and not console.is_dumb_terminal:
        with Live(console=console, transient=True, redirect_stdout=False) as live:

            def on_screen() -> None:
                done, line = _line(found := read())
                grid = Table.grid(padding=(0, 1))
                grid.add_row(ProgressBar(len(found.rows), done, width=24), Text(line))
                live.update(Encodable(grid))

            on_screen()
            yield _throttled(on_screen, _SECONDS_LIVE)
    else:

        def in_log() -> None:
            console.print(Encodable(Text(_line(read())[1])), width=10_000, crop=False)

        yield _throttled(in_log, _SECONDS_IN_A_LOG)


def _throttled(show: Callable[[], None], seconds: float) -> Callable[[], None]:
    due = 0.0

    def update() -> None:
        nonlocal due
        if time.monotonic() >= due:
            began = time.thread_time()
            show()
            due = time.monotonic() + max(seconds, _REST * (time.thread_time() - began))

    return update


def evaluate(
    variants: Mapping[str, Task[Any]],
    cases: Iterable[Mapping[str, Any]] | str | os.PathLike[str],
    *,
    score: Callable[..., Any],
    at_once: int = 8,
    journal: str | os.PathLike[str] | None = None,
    id: str | None = None,
    limit: int | None = None,
    budget: Budget | None = None,
    deps: Any = None,
    retry_failed: bool = False,
    on_event: Callable[[Event], object] | None = None,
    progress: bool = True,
) -> Evaluation:
    """Give every case to every variant, score the answers, and compare the variants.

    - `variants`: agents, teams, tasks or flows by name. Each is called with a case's `input`,
      and its `context` if it has one.
    - `cases`: dicts with `input`, and perhaps `expected`, `context` and `id`. Or the path
      of a JSON Lines, JSON or CSV file of them.
    - `score`: a function or task of `(answer, expected)` that gives a bool or a number. It gets
      a `Message` as its text. If it has a parameter named `input`, it gets the case's.
    - `at_once`: how many rows are worked on together. They start case by case.
    - `journal`, `id`: the same id resumes, and runs only the rows that are new or changed.
    - `retry_failed`: run the rows that have an error again.
    - `progress`: show the rows done and the scores so far, on stderr or in the notebook.
    - `limit`, `budget`, `deps`, `on_event`: as for a `Run`, for the whole evaluation.

    A case that fails is a row with an `error` and a score of 0. If the budget runs out, there is
    a warning, and the rows that are left have no score.
    """
    options: RunOptions = {"journal": journal, "id": id, "limit": limit, "budget": budget}
    options |= {"deps": deps, "retry_failed": retry_failed, "on_event": on_event}
    given = read_cases(Path(cases)) if isinstance(cases, str | os.PathLike) else cases_of(cases)
    evaluator = Evaluator(variants, given, score, at_once, options)
    if (shortfall := evaluator.finish(progress=progress)) is not None:
        warnings.warn(f"the evaluation is unfinished: {shortfall}", stacklevel=2)
    return evaluator.found()


class Evaluator:
    def __init__(
        self,
        variants: Mapping[str, Task[Any]],
        cases: list[Case],
        score: Callable[..., Any],
        at_once: int,
        options: RunOptions,
    ) -> None:
        _check_variants(variants)
        check_count("at_once", at_once)
        self._trials = Trials(variants, cases, Scorer(score), at_once)
        self._trials.older = _older_rows(options.get("journal"), options.get("id"))
        self._on_row: Callable[[], None] = lambda: None
        self._on_event = options.get("on_event")
        title = f"Evaluation of {', '.join(variants)}"
        self.run = Run(
            each_node(self._trials, _BATCH), **(options | {"title": title, "on_event": self._hear})
        )
        self.run._session.launch = Launch("evaluation")
        self._rows = [row_of(case, variant, None) for case, variant in self._trials.pairs]
        self._ended = self._read = 0

    def _hear(self, event: Event) -> object:
        if event.kind == "progress" and (ended := event.data["succeeded"] + event.data["failed"]):
            self._ended = ended
            self._on_row()
        return self._on_event and self._on_event(event)

    def found(self) -> Evaluation:
        ended: Iterable[tuple[int, Any]] = ()
        if (batch := self.run._session.batch(_BATCH)) is not None:
            start, self._read = self._read, self._ended
            ended = zip(batch.ended[start:], batch.outcomes(start, self._read), strict=False)
        elif self.run.status == "succeeded":
            ended = enumerate(self.run.result())
        for position, outcome in ended:
            self._rows[position] = row_of(*self._trials.pairs[position], outcome)
        return Evaluation(self.run, [*self._rows])

    def finish(self, *, progress: bool) -> str | None:
        """Run to the end. If the budget ends first, this says so."""
        if not progress:
            return self._finish()
        with showing_progress(self.found) as self._on_row:
            return self._finish()

    def _finish(self) -> str | None:
        try:
            self.run.result()
        except RunError:
            with self.run._folded() as fold:
                if fold.error is None or fold.error.code != "over_budget":
                    raise
                return fold.error.message
        return None


def _check_variants(variants: object) -> None:
    if not isinstance(variants, Mapping) or not variants:
        raise GraphError('variants are a dict by name, as in {"solo": agent, "team": team}')
    for name, variant in variants.items():
        if not isinstance(name, str) or not name.strip():
            raise GraphError(f"a variant's name must be text and not empty, not {name!r}")
        if not isinstance(variant, Task):
            raise GraphError(
                f"variant {name!r} must be an agent, a team, a task or a flow, not {variant!r}; "
                "make a function one with task(fn), or with flow(fn) if it returns nodes"
            )


def _older_rows(journal: str | os.PathLike[str] | None, id: str | None) -> OlderRows | None:
    if journal is None or id is None:
        return None
    store = Store.at(journal)
    if (found := store.find(id)) is None or not (first := store.events(found.number, most=1)):
        return None
    if found.launch.kind != "evaluation":
        raise JournalError(f"run {id!r} is not an evaluation; give this one another id")
    return None if "format" in first[0].data else OlderRows(store.events(found.number))
