"""Pictures and summaries. Each reads a plain `Snapshot`, and loads its libraries on first use."""

from dagflow._views.critical import critical_path
from dagflow._views.dot import to_dot
from dagflow._views.files import render
from dagflow._views.mermaid import to_mermaid
from dagflow._views.still import mimebundle
from dagflow._views.tables import rows, to_networkx

__all__ = [
    "critical_path",
    "mimebundle",
    "render",
    "rows",
    "to_dot",
    "to_mermaid",
    "to_networkx",
]
