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


class Phase(NamedTuple):
    meaning: str
    fill: str
    line: str
    height: float  # As a share of its row, so that phases differ in shape too.


PHASES = {
    "queued": Phase("queued", "#a9b4c5", "none", 0.14),
    "running": Phase("running", "#bcd7fb", "#7fabea", 0.8),
    "failed": Phase("failed attempt", "#f8c4c1", "#dd7c78", 0.8),
    "backoff": Phase("backoff", "#ffffff", "#cf2e2e", 0.25),
    "waiting": Phase("waiting", "#fbdf94", "#b7791f", 0.5),
}
