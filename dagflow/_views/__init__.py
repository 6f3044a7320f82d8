"""Pictures and summaries. Each reads a plain `Snapshot`, and loads its libraries on first use."""

from dagflow._views.critical import CriticalPath, critical_path
from dagflow._views.dot import to_dot
from dagflow._views.files import render
from dagflow._views.gantt import Timeline, timeline
from dagflow._views.mermaid import to_mermaid
from dagflow._views.notebook import display_live, live
from dagflow._views.overview import summary
from dagflow._views.still import mimebundle
from dagflow._views.tables import rows, to_networkx

__all__ = [
    "CriticalPath",
    "Timeline",
    "critical_path",
    "display_live",
    "live",
    "mimebundle",
    "render",
    "rows",
    "summary",
    "timeline",
    "to_dot",
    "to_mermaid",
    "to_networkx",
]
