"""Marks and colours of still pictures. `static/view.css` has those of the live view."""

from typing import NamedTuple


class Look(NamedTuple):
    mark: str  # Status never rests on colour alone.
    fill: str
    line: str


LOOKS: dict[str | None, Look] = {
    None: Look("", "#f3f6fb", "#64748b"),
    "pending": Look("○", "#ffffff", "#8491a5"),
    "running": Look("►", "#dfecff", "#2563eb"),
    "waiting": Look("◆", "#fff3d1", "#b7791f"),
    "succeeded": Look("✓", "#e6f6ec", "#23874e"),
    "failed": Look("✗", "#fde8e7", "#cf2e2e"),
    "skipped": Look("»", "#f4f5f7", "#8491a5"),
    "cancelled": Look("⊘", "#efeaf8", "#7c62b3"),
}
INK = "#172033"
MUTED = "#566176"
EDGE = "#97a3b6"
CLUSTER_FILL = "#fafbfd"
CLUSTER_LINE = "#d3dae6"
FONT = "Helvetica,Arial,sans-serif"
