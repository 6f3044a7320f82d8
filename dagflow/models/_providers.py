"""What dagflow knows of particular models and providers: their habits and list prices."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any
from urllib.parse import urlsplit

from dagflow.models._messages import Usage

# Messages suggest these models, and a test keeps the docs to them.
SUGGESTED = "gpt-6-luna"
SUGGESTED_STRONG = "gpt-6-sol"
SUGGESTED_ANTHROPIC = "claude-sonnet-5-5"

_CLOSED = re.compile(r"gpt-(?!oss)|o\d|claude-|gemini-")
# By the end of the host's name, in the words of OpenTelemetry's conventions where it has them.
_PROVIDERS = {
    "openai.com": "openai",
    "azure.com": "azure.ai.openai",
    "anthropic.com": "anthropic",
    "deepseek.com": "deepseek",
    "generativelanguage.googleapis.com": "gcp.gemini",
    "aiplatform.googleapis.com": "gcp.vertex_ai",
    "groq.com": "groq",
    "mistral.ai": "mistral_ai",
    "perplexity.ai": "perplexity",
    "x.ai": "x_ai",
    "openrouter.ai": "openrouter",
    "aliyuncs.com": "dashscope",
}


def is_closed(model: str) -> bool:
    """Whether only its builder runs this model, whatever proxy stands in between."""
    return bool(_CLOSED.match(model))


def provider_at(host: str) -> str | None:
    return next((name for end, name in _PROVIDERS.items() if f".{host}".endswith(f".{end}")), None)


_LOOPBACK = ("localhost", "127.0.0.1", "::1")


@lru_cache(maxsize=256)
def listing(model: str, base_url: str) -> Any:
    """The model's entry in the price list, or None. The first call is slow."""
    lookups: list[dict[str, Any]] = []
    if urlsplit(base_url).hostname not in _LOOPBACK:
        lookups.append({"provider_api_url": base_url})
    # Closed models cost their list price behind a proxy too. Open ones cost what their host asks.
    if is_closed(model):
        lookups.append({})
    for lookup in lookups:
        import genai_prices

        try:
            return genai_prices.calc_price(genai_prices.Usage(input_tokens=1), model, **lookup)
        except LookupError:
            continue
    return None


def list_price(model: str, base_url: str, used: Usage) -> float | None:
    entry = listing(model, base_url)
    if entry is None:
        return None
    import genai_prices

    counts = genai_prices.Usage(**used.model_dump(exclude={"cost", "model"}))
    return float(entry.model.calc_price(counts, entry.provider).total_price)


def own_price(prices: Sequence[float], used: Usage) -> float:
    """With only two prices, cached tokens cost what other input does."""
    read, written = used.cache_read_tokens, used.cache_write_tokens
    for_input, for_output, for_reads, for_writes = (*prices, prices[0], prices[0])[:4]
    plain = max(0, used.input_tokens - read - written) * for_input + used.output_tokens * for_output
    return (plain + read * for_reads + written * for_writes) / 1e6
