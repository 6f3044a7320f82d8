"""Turns the name that a user types into a model."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any, Literal

from dagflow.models._errors import ModelError
from dagflow.models._http.anthropic import AnthropicModel
from dagflow.models._http.openai import OpenAIModel
from dagflow.models._local.model import DEFAULT, LocalModel
from dagflow.models._model import Model
from dagflow.models._providers import SUGGESTED, SUGGESTED_ANTHROPIC

_CHOICES = f"""\
no model is named. Give --model, or set DAGFLOW_MODEL, to one of:
  NAME                 a model at OpenAI, such as {SUGGESTED} (needs OPENAI_API_KEY)
  anthropic:NAME       a model at Anthropic, such as {SUGGESTED_ANTHROPIC} (needs ANTHROPIC_API_KEY)
  NAME --base-url URL  a model on any OpenAI-compatible server, such as Ollama or DeepSeek
  local                {DEFAULT} on this machine: no key, a 2.5 GB download
  local:REPO_OR_PATH   another Hugging Face repository or GGUF file on this machine"""


def is_local(spec: str) -> bool:
    return spec.partition(":")[0].lower() == "local"


def kind_of(spec: str, base_url: str | None = None) -> Literal["openai", "anthropic", "local"]:
    prefix, colon, rest = spec.partition(":")
    if colon and prefix.lower() == "anthropic":
        return "anthropic"
    # Beside a base URL, a bare `local` is what that server calls its model.
    return "local" if is_local(spec) and (rest or not base_url) else "openai"


def all_anthropic(specs: Sequence[str]) -> bool:
    return {kind_of(spec) for spec in specs} == {"anthropic"}


def from_spec(spec: str | None, base_url: str | None = None, **options: Any) -> Model:
    """The model for `NAME`, `anthropic:NAME`, `local` or `local:SOURCE`. None is DAGFLOW_MODEL."""
    spec = (spec or os.environ.get("DAGFLOW_MODEL") or "").strip()
    if not spec:
        raise ModelError(_CHOICES)
    kind, rest = kind_of(spec, base_url), spec.partition(":")[2].strip()
    if kind == "openai":
        return OpenAIModel(spec, base_url=base_url, **options)
    if "api" in options:
        raise ModelError(f"{spec!r} has only one API; api is for OpenAI-compatible servers")
    if kind == "anthropic":
        return AnthropicModel(rest, base_url=base_url, **options)
    if base_url:
        raise ModelError(f"{spec!r} runs in this process, so it takes no base URL")
    return LocalModel(rest or DEFAULT, **options)
