"""What dagflow knows of particular models and providers: their habits and list prices."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from dagflow._system import is_loopback
from dagflow.models._messages import Usage

# Messages suggest these models, and a test keeps the docs to them.
SUGGESTED = "gpt-6-luna"
SUGGESTED_STRONG = "gpt-6-sol"
SUGGESTED_ANTHROPIC = "claude-sonnet-5-5"

_CLOSED = re.compile(r"gpt-(?!oss)|o\d|claude-|gemini-")


class Provider(NamedTuple):
    name: str  # In the words of OpenTelemetry's conventions, where it has them.
    habits: Mapping[str, Any] = {}  # Fields of `Dialect`.


# A reply that is streamed cannot be dropped, and billed again, only for being long.
_STREAMS = {"stream": True}
_OPENAI = _STREAMS | {"cap_field": "max_completion_tokens", "call_ids": ".{1,40}"}
_GEMINI = _STREAMS | {"pdf_as_image": True, "wants_signatures": True}
PROVIDERS = {  # By the end of the host's name.
    "openai.com": Provider("openai", _OPENAI),
    # Azure also hosts other builders' models, which may not know OpenAI's name for the cap.
    "azure.com": Provider("azure.ai.openai", _OPENAI | {"cap_field": "max_tokens"}),
    "anthropic.com": Provider("anthropic", _STREAMS),
    "deepseek.com": Provider("deepseek", _STREAMS | {"best_format": "json_object"}),
    "generativelanguage.googleapis.com": Provider("gcp.gemini", _GEMINI),
    "aiplatform.googleapis.com": Provider("gcp.vertex_ai", _STREAMS),
    "groq.com": Provider("groq"),
    "mistral.ai": Provider("mistral_ai", _STREAMS | {"call_ids": "[a-zA-Z0-9]{9}"}),
    "perplexity.ai": Provider("perplexity"),
    "x.ai": Provider("x_ai", _STREAMS),
    "openrouter.ai": Provider("openrouter", _STREAMS),
    "aliyuncs.com": Provider("dashscope", _STREAMS),
}
_MODELS: dict[str, Mapping[str, Any]] = {  # By the start of the name, on any host.
    "claude-": {"ascii_arguments": True},
    "claude-sonnet-5-5": {"thinking_off": "between_tools"},
    "claude-opus-5-5": {"thinking_off": None},
}


def is_closed(model: str) -> bool:
    """Whether only its builder runs this model, whatever proxy stands in between."""
    return bool(_CLOSED.match(model))


def provider_at(host: str) -> Provider | None:
    return next((row for end, row in PROVIDERS.items() if f".{host}".endswith(f".{end}")), None)


def habits_of(model: str, host: str) -> dict[str, Any]:
    habits = {**provider.habits} if (provider := provider_at(host)) else {}
    for start, more in _MODELS.items():
        habits |= more if model.startswith(start) else {}
    return habits


@lru_cache(maxsize=256)
def listing(model: str, base_url: str) -> Any:
    """The model's entry in the price list, or None. The first call is slow."""
    lookups: list[dict[str, Any]] = []
    if not is_loopback(base_url):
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
