"""Text as every view shows it: harmless, wrapped by display width, with short figures."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from dagflow._history.records import NodeRecord, Usage

# Control characters but tab and newline, direction overrides, and what XML or UTF-8 cannot hold.
_UNSAFE = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)
# A line may break at a space or between CJK characters, but not before closing punctuation.
_CJK = r"\u2e80-\ud7a3\uf900-\ufaff\uff00-\uffef"
_WORD = re.compile(rf" ?(?:[{_CJK}][，。、；：？！）」』》]?|[^ {_CJK}]+)")


def escape_code(match: re.Match[str]) -> str:
    code = ord(match[0])
    return f"\\x{code:02x}" if code < 256 else f"\\u{code:04x}"


def printable(text: str) -> str:
    """`text` with control characters spelled out, so that no escape code reaches a terminal."""
    return _UNSAFE.sub(escape_code, text.replace("\r\n", "\n"))


def width(text: str) -> int:
    """Columns that `text` takes: two for each Chinese character or emoji."""
    if text.isascii():
        return len(text)
    return sum(2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in text)


def wrap(text: object, columns: int, most: int) -> tuple[str, ...]:
    """At most `most` printable lines. An ellipsis marks a cut."""
    whole = str(text).strip()
    head = whole[: 4 * columns * most]
    flat = " ".join(printable(head).split())
    if len(head) == len(whole) and width(flat) <= columns:
        return (flat,) if flat else ()
    lines = [""]
    for word in _WORD.findall(flat):
        for piece in word if width(word) > columns else [word]:
            if width(lines[-1] + piece) > columns:
                lines.append(piece.lstrip())
            else:
                lines[-1] += piece
    if len(lines) > most or len(head) < len(whole):
        lines = lines[:most]
        lines[-1] += "…"
    return tuple(lines)


def one_line(text: object, columns: int = 80) -> str:
    """`text` on one printable line, cut to about `columns`."""
    return "".join(wrap(text, columns, 1))


def duration(seconds: float) -> str:
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 59.95:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 48 * 60:
        return f"{minutes // (24 * 60)} d {minutes // 60 % 24} h".removesuffix(" 0 h")
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


def deadline_text(record: NodeRecord) -> str:
    """Until when a node waits, or nothing."""
    if record.deadline is None:
        return ""
    return f"until {datetime.fromtimestamp(record.deadline, UTC):%Y-%m-%d %H:%M:%S} UTC"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def dollars(cost: float | None) -> str:
    if cost is None:
        return "unknown"
    if 0 < cost < 0.0001:
        return "<$0.0001"
    return f"${cost:.4f}" if 0 < cost < 1 else f"${cost:,.2f}"


def item_facts(counts: Mapping[str, Any], *, is_running: bool) -> list[str]:
    """How far a batch has come."""
    done, total, rate = counts["succeeded"] + counts["failed"], counts["total"], counts["rate"]
    facts = [count(done, "item") if total in (None, done) else f"{done:,}/{total:,} items"]
    names = {"failed": "failed", "recalled": "done before", "waiting": "waiting"}
    facts += [f"{counts[key]:,} {name}" for key, name in names.items() if counts[key]]
    if is_running and rate:
        facts.append(f"{rate:,.0f}/s" if rate >= 10 else f"{rate * 60:,.3g}/min")
        if left := total and total - done - counts["waiting"]:
            facts.append(f"{duration(left / rate)} left")
    return facts


def spent(usage: Usage) -> list[str]:
    """Tokens and cost, as phrases. Nothing if no model was called."""
    if not usage.calls:
        return []
    cost = "cost unknown" if usage.cost is None else dollars(usage.cost)
    return [count(usage.tokens, "token"), *([] if usage.cost == 0 else [cost])]
