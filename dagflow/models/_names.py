"""What dagflow knows of particular models and providers, by name."""

from __future__ import annotations

import re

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
    """Whether only its maker runs this model, whatever proxy stands in between."""
    return bool(_CLOSED.match(model))


def provider_at(host: str) -> str | None:
    return next((name for end, name in _PROVIDERS.items() if f".{host}".endswith(f".{end}")), None)
