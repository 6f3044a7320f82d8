"""The picture methods that `Node`, `Plan` and `Run` share. Views load on first use."""

from __future__ import annotations

from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import networkx as nx

    from dagflow._history.records import Snapshot


class Drawable:
    __slots__ = ()

    def _snapshot(self) -> Snapshot:
        raise NotImplementedError

    def to_networkx(self) -> nx.DiGraph[str]:
        """The nodes, with their records as attributes, and an edge from each input."""
        from dagflow._views import to_networkx

        return to_networkx(self._snapshot())

    def to_dot(self, *, depth: int | None = None) -> str:
        """Graphviz text, which needs no `dot` program. `depth` unfolds that many levels."""
        from dagflow._views import to_dot

        return to_dot(self._snapshot(), depth=depth)

    def to_mermaid(self, *, depth: int | None = None) -> str:
        """The same picture as a Mermaid flowchart."""
        from dagflow._views import to_mermaid

        return to_mermaid(self._snapshot(), depth=depth)

    def render(self, path: str | PathLike[str], *, depth: int | None = None) -> Path:
        """Write a picture. The suffix picks the format: dot, svg, png, pdf, mmd or html."""
        from dagflow._views import render

        return render(self._snapshot(), Path(path), depth=depth)

    def _repr_mimebundle_(self, **_: Any) -> Any:
        from dagflow._views import mimebundle

        return mimebundle(self._snapshot())
