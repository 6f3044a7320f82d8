"""One line that says how far an evaluation has got, and the scores so far."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from dagflow._evaluation.result import Evaluation, report_of
from dagflow._views.terminal import Encodable
from dagflow._views.text import one_line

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
