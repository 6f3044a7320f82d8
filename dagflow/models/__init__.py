"""Language models: one async call from a `Request` to a `Message`."""

from dagflow.models._errors import ModelError
from dagflow.models._fake import FakeModel
from dagflow.models._local import LocalModel
from dagflow.models._messages import Message, Request, ToolCall
from dagflow.models._model import Model
from dagflow.models._openai import OpenAIModel
from dagflow.models._recorded import Recorded

__all__ = [
    "FakeModel",
    "LocalModel",
    "Message",
    "Model",
    "ModelError",
    "OpenAIModel",
    "Recorded",
    "Request",
    "ToolCall",
]
