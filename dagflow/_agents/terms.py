"""Splits text into terms to compare or search, also in scripts that have no spaces."""

from __future__ import annotations

import re
import unicodedata
from itertools import pairwise

_UNSPACED = "\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\U00020000-\U0003134f"
_RUNS = re.compile(f"([{_UNSPACED}]+)|([^\\W_{_UNSPACED}]+)")


def terms(text: str, *, singles: bool = False) -> list[str]:
    """Words, and each pair of neighbouring Chinese, Japanese or Korean characters.

    With `singles`, each of those characters too, so that an index answers a query of one.
    """
    found: list[str] = []
    for run, word in _RUNS.findall(unicodedata.normalize("NFKC", text).casefold()):
        found += [word] if word else map("".join, pairwise(run))
        if singles or len(run) == 1:
            found += run
    return found
