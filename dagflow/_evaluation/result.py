"""What `evaluate` returns."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property
from typing import Any

from dagflow._evaluation.graph import Trial
from dagflow._evaluation.rows import Row, rows_of
from dagflow._evaluation.summary import Difference, Summary, differences_of, paired, summary_of
from dagflow._runs.run import Run, folded


class Evaluation:
    """The scores of some variants on some cases. It shows itself as a table and a plot."""

    def __init__(self, run: Run[Any], trials: Iterable[Trial]) -> None:
        self._run = run
        with folded(run) as fold:
            self._rows = rows_of(trials, fold.nodes)

    @property
    def run(self) -> Run[Any]:
        """The run that holds every row's nodes."""
        return self._run

    @property
    def rows(self) -> list[Row]:
        """One for each case and variant, case by case."""
        return self._rows

    @cached_property
    def summary(self) -> dict[str, Summary]:
        """By variant, over the cases that all variants have finished."""
        return {name: summary_of(rows) for name, rows in paired(self._rows).items()}

    @cached_property
    def differences(self) -> list[Difference]:
        """The variant with the highest score against each of the others."""
        return differences_of(paired(self._rows))
