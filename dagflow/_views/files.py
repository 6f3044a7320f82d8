"""Pictures as files."""

from __future__ import annotations

from os import PathLike
from pathlib import Path

from dagflow._errors import DagflowError
from dagflow._history.records import Snapshot
from dagflow._views.dot import to_dot
from dagflow._views.mermaid import to_mermaid

_SUFFIXES = (".dot", ".gv", ".svg", ".png", ".pdf", ".mmd", ".html")


def suffix_of(path: Path) -> str:
    if (suffix := path.suffix.lower()) not in _SUFFIXES:
        known = ", ".join(_SUFFIXES)
        raise DagflowError(f"cannot tell a format from {path.name!r}; end it in one of {known}")
    return suffix


def render(snapshot: Snapshot, path: str | PathLike[str], *, depth: int | None = None) -> Path:
    path = Path(path)
    match suffix_of(path):
        case ".dot" | ".gv":
            content = to_dot(snapshot, depth=depth).encode()
        case ".mmd":
            content = to_mermaid(snapshot, depth=depth).encode()
        case ".svg" | ".png" | ".pdf" as suffix:
            content = run_dot(to_dot(snapshot, depth=depth), suffix[1:])
        case _:
            from dagflow._views.page import report

            content = report(snapshot, depth).encode()
    return write(path, content)


def write(path: Path, content: bytes) -> Path:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    except OSError as error:
        raise DagflowError(f"cannot write {path}: {error.strerror}") from error
    return path


def run_dot(source: str, format: str) -> bytes:
    import graphviz  # type: ignore[import-untyped]

    if format == "png":  # Sharp on dense screens.
        source = source.replace("graph [", "graph [dpi=144, ", 1)
    try:
        return bytes(graphviz.pipe("dot", format, source.encode(), quiet=True))
    except graphviz.ExecutableNotFound:
        raise DagflowError(
            f"a .{format} picture needs Graphviz's `dot` program, which is not on PATH; install it"
            " (https://graphviz.org/download/), or write .html, .dot or .mmd, which need nothing"
        ) from None
    except graphviz.CalledProcessError as error:
        reason = error.stderr.decode(errors="replace").strip()
        raise DagflowError(f"Graphviz could not draw this graph: {reason}") from None
