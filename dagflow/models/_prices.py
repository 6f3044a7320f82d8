"""List prices, from the `genai-prices` package."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import Any
from urllib.parse import urlsplit

# Closed models cost their list price behind a proxy too. Open ones cost what their host asks.
_CLOSED = re.compile(r"gpt-(?!oss)|o\d|claude-|gemini-")
_LOOPBACK = ("localhost", "127.0.0.1", "::1")


@lru_cache(maxsize=256)
def listing(model: str, base_url: str) -> Any:
    """The model's entry in the price list, or None. The first call is slow."""
    lookups: list[dict[str, Any]] = []
    if urlsplit(base_url).hostname not in _LOOPBACK:
        lookups.append({"provider_api_url": base_url})
    if _CLOSED.match(model):
        lookups.append({})
    for lookup in lookups:
        import genai_prices

        try:
            return genai_prices.calc_price(genai_prices.Usage(input_tokens=1), model, **lookup)
        except LookupError:
            continue
    return None


def list_price(
    model: str, base_url: str, input_tokens: int, output_tokens: int, cached: int
) -> float | None:
    entry = listing(model, base_url)
    if entry is None:
        return None
    from genai_prices import Usage

    usage = Usage(input_tokens=input_tokens, output_tokens=output_tokens, cache_read_tokens=cached)
    return float(entry.model.calc_price(usage, entry.provider).total_price)
