"""Spellings for names that Python cannot spell, such as `from`, `Exchange Rate` or `a-b`."""

from __future__ import annotations

import keyword
import unicodedata
from collections.abc import Collection, Iterable


def aliases(names: Iterable[str], reserved: Collection[str] = ()) -> dict[str, str]:
    """The names by their spellings, in order. One that is a free identifier keeps its own."""
    spellings = {name: _spelling(name) for name in names}
    own = {name for name in spellings if spellings[name] == name and name not in reserved}
    taken = {*own, *reserved}
    found = {}
    for name, alias in spellings.items():
        while name not in own and alias in taken:
            alias += "_"
        taken.add(alias)
        found[alias] = name
    return found


def _spelling(name: str) -> str:
    # Python normalises identifiers as it reads them.
    letters = unicodedata.normalize("NFKC", name)
    if not letters.isidentifier():
        letters = "_".join("".join(c if f"_{c}".isidentifier() else " " for c in letters).split())
    letters = letters if letters.isidentifier() else f"_{letters}"
    return f"{letters}_" if keyword.iskeyword(letters) else letters
