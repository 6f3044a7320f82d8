"""A request in the format of OpenAI's chat completions, and the submission that it becomes."""

from __future__ import annotations

from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, Field

from dagflow._agents.history import message_of
from dagflow._agents.tools import is_agent_or_group
from dagflow._app.report import messages_data
from dagflow.cluster._service.callers import Offer
from dagflow.cluster._service.errors import Refused
from dagflow.cluster._service.submission import Submission
from dagflow.models import Message

_ONLY_FILES = "See what is attached."


class BadParameter(Refused):
    def __init__(self, param: str, problem: str) -> None:
        super().__init__(400, f"{param}: {problem}", param=param)


class StreamOptions(BaseModel):
    include_usage: bool | None = None


class ChatRequest(BaseModel):
    """Other parameters, such as `temperature` and `max_tokens`, are accepted and have no effect."""

    model: str
    messages: list[Annotated[Message, BeforeValidator(message_of)]] = Field(min_length=1)
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    metadata: dict[str, Any] | None = Field(None, description="Its texts become the run's tags.")
    # These are read only to refuse what would change the shape of the reply.
    n: int | None = None
    tools: list[Any] | None = None
    functions: list[Any] | None = None
    tool_choice: Any = None
    response_format: dict[str, Any] | None = None
    logprobs: bool | None = None
    modalities: list[str] | None = None

    def submission(self, offer: Offer) -> Submission:
        self._refuse_what_cannot_be_done()
        history, asked = self._split()
        if not (asked.content.strip() or asked.files):
            raise BadParameter("messages", "the user's last message is empty")
        # A plain task has no `history=`, so it gets that as it would in a pattern.
        earlier: dict[str, Any] = {"history": history}
        if history and not is_agent_or_group(offer.worker):
            earlier = {"context": {"history": messages_data(history)}}
        return Submission(
            graph=offer.graph,
            goal=asked.content if asked.content.strip() else _ONLY_FILES,
            files=[*asked.files],
            tags={name: tag for name, tag in (self.metadata or {}).items() if isinstance(tag, str)},
            **earlier,
        )

    def _split(self) -> tuple[list[Message], Message]:
        """Some front ends put instructions after the question."""
        turns = [at for at, message in enumerate(self.messages) if message.role != "system"]
        if not turns or self.messages[last := turns[-1]].role != "user":
            raise BadParameter("messages", "the last turn must be the user's")
        return self.messages[:last] + self.messages[last + 1 :], self.messages[last]

    def _refuse_what_cannot_be_done(self) -> None:
        if self.n not in (None, 1):
            raise BadParameter("n", "a run has one answer; send a request for each")
        if (self.tools or self.functions) and self.tool_choice != "none":
            raise BadParameter(
                "tools" if self.tools else "functions",
                "this model calls only its own tools, on the server; send none",
            )
        if (self.response_format or {}).get("type", "text") != "text":
            raise BadParameter(
                "response_format", "the agent's or team's own output= decides that; leave it out"
            )
        if self.logprobs:
            raise BadParameter("logprobs", "a run has none; leave it out")
        if {*(self.modalities or ())} - {"text"}:
            raise BadParameter("modalities", "the answer is always text")
        # The model's server would fetch it, and that may stand inside the operator's network.
        if any(file.url for message in self.messages for file in message.files):
            raise BadParameter(
                "messages", "no URL is fetched; send each image or file as a data: URL in base64"
            )
