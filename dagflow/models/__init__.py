"""Language models: one async call from a `Request` to a `Message`."""

from dagflow.models._errors import ContextOverflow, ModelError
from dagflow.models._fake import FakeModel
from dagflow.models._http.anthropic import AnthropicModel
from dagflow.models._http.openai import OpenAIModel
from dagflow.models._local.model import LocalModel
from dagflow.models._messages import Message, Request, ToolCall, Usage
from dagflow.models._model import Model
from dagflow.models._recording.recorded import Recorded

__all__ = [
    "AnthropicModel",
    "ContextOverflow",
    "FakeModel",
    "LocalModel",
    "Message",
    "Model",
    "ModelError",
    "OpenAIModel",
    "Recorded",
    "Request",
    "ToolCall",
    "Usage",
]
