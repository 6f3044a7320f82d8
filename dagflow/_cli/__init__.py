"""The `dagflow` command. The answer goes to stdout, and everything else to stderr."""

from __future__ import annotations

import gc
import importlib.metadata
import signal
import sys
import warnings
from typing import Annotated

import typer

from dagflow._cli import advise, evaluate, files, journal, running, serving
from dagflow._cli.options import with_groups_expanded
from dagflow._cli.output import Exit, say
from dagflow._errors import DagflowError

app = typer.Typer(
    name="dagflow",
    help="Plan a goal into a graph, run its steps in parallel, and draw the run.",
    epilog="Exit codes: 0 done, 1 failed, 2 bad input, 3 paused, 4 partial answer, "
    "130 interrupted.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(wanted: bool) -> None:
    if wanted:
        print("dagflow", importlib.metadata.version("dagflow"))
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option("--version", help="Show the version.", callback=_print_version, is_eager=True),
    ] = False,
) -> None: ...


for module in (running, evaluate, files, advise, journal, serving):
    for command in module.COMMANDS:
        app.command()(with_groups_expanded(command))


def main() -> None:
    gc.set_threshold(50_000)  # By default, collecting during imports is a fifth of a short run.
    for stream in (sys.stdout, sys.stderr):
        # A console shows what it can. A file or a pipe gets UTF-8, so that nothing is lost.
        encoding = None if stream.isatty() else "utf-8"
        stream.reconfigure(encoding=encoding, errors="replace")  # type: ignore[union-attr]
    warnings.showwarning = lambda message, *_, **__: say(f"warning: {message}", "yellow")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # As Ctrl-C.
    try:
        app()
    except DagflowError as error:
        say(f"error: {error}", "red")
        sys.exit(Exit.BAD_INPUT)
