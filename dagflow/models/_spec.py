"""Turns the name that a user types into a model."""

from __future__ import annotations

import os

from dagflow.models._errors import ModelError
from dagflow.models._local import DEFAULT, LocalModel
from dagflow.models._model import Model
from dagflow.models._openai import OpenAIModel

_CHOICES = f"""\
no model is named. Give --model, or set DAGFLOW_MODEL, to one of:
  NAME                 a model at OpenAI, such as gpt-4o-mini (needs OPENAI_API_KEY)
  NAME --base-url URL  a model on any OpenAI-compatible server, such as Ollama or DeepSeek
  local                {DEFAULT} on this machine: no key, a 2.5 GB download
  local:REPO_OR_PATH   another Hugging Face repository or GGUF file on this machine"""


def is_local(spec: str) -> bool:
    return spec.partition(":")[0].lower() == "local"


def from_spec(spec: str | None, base_url: str | None = None, *, stream: bool = False) -> Model:
    """The model for `NAME`, `local` or `local:REPO_OR_PATH`. None means DAGFLOW_MODEL."""
    spec = (spec or os.environ.get("DAGFLOW_MODEL") or "").strip()
    if not spec:
        raise ModelError(_CHOICES)
    source = spec.partition(":")[2]
    if not is_local(spec) or (base_url and not source):
        return OpenAIModel(spec, base_url=base_url, stream=stream)
    if base_url:
        raise ModelError(f"{spec!r} runs in this process, so it takes no base URL")
    return LocalModel(source.strip() or DEFAULT, stream=stream)
