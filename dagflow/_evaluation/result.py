"""What `evaluate` returns."""

from __future__ import annotations

import json
import os
from functools import cached_property
from pathlib import Path
from typing import Any

from dagflow._errors import DagflowError
from dagflow._evaluation.rendering import as_csv, as_html, as_json, as_svg, as_text, overview
from dagflow._evaluation.report import Report
from dagflow._evaluation.rows import Row
from dagflow._evaluation.summary import Difference, Summary, differences_of, paired, summary_of
from dagflow._runs.run import Run
from dagflow._views.files import write


class Evaluation:
    """The scores of some variants on some cases. It shows itself as a table and a plot."""

    def __init__(self, run: Run[Any], rows: list[Row]) -> None:
        self._run, self._rows = run, rows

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

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write the report as .html, the plot as .svg, the rows as .csv, or everything as .json."""
        match format_of(path := Path(path)):
            case ".html":
                text = as_html(report_of(self), self._run.id)
            case ".svg":
                text = as_svg(report_of(self))
            case ".csv":
                text = as_csv(self._rows)
            case _:
                text = json.dumps(data_of(self), ensure_ascii=False, indent=2) + "\n"
        return write(path, text.encode(errors="backslashreplace"))

    def __repr__(self) -> str:
        return as_text(report_of(self))

    def _ipython_display_(self) -> None:
        from IPython.display import display

        report = report_of(self)
        table = {"text/html": overview(report), "text/plain": as_text(report)}
        display(table, {"image/svg+xml": as_svg(report)}, raw=True)  # type: ignore[no-untyped-call]


def format_of(path: Path) -> str:
    if (suffix := path.suffix.lower()) not in (".html", ".svg", ".csv", ".json"):
        raise DagflowError(
            f"cannot tell a format from {path.name!r}; end it in .html, .svg, .csv or .json"
        )
    return suffix


def report_of(found: Evaluation) -> Report:
    return Report(found.rows, [*found.summary.values()], found.differences)


def data_of(found: Evaluation) -> dict[str, Any]:
    return {
        "id": found.run.id,
        "status": found.run.status,
        "summary": {name: as_json(each) for name, each in found.summary.items()},
        "differences": [*map(as_json, found.differences)],
        "rows": [*map(as_json, found.rows)],
    }
