"""A model at Anthropic, through its own API."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from dagflow._extras import require
from dagflow.models._anthropic_api import Messages, mark_for_cache
from dagflow.models._api import Exchange
from dagflow.models._dialect import FIRST_CAP, Dialect
from dagflow.models._http import HttpModel
from dagflow.models._messages import Message, Request
from dagflow.models._model import MAX_WAIT, Prices


class AnthropicModel(HttpModel):
    """A model at Anthropic, or on any server with its Messages API. Needs the `anthropic` extra.

    `base_url` and `api_key` default to ANTHROPIC_BASE_URL and ANTHROPIC_API_KEY. `reasoning` turns
    thinking on, with that effort. The instructions, tools and history are cached at the provider
    unless `prompt_cache` is false. The other options are those of `OpenAIModel`.
    """

    _vendor, _home, _url_hint = "anthropic", "https://api.anthropic.com", "ends before /v1/messages"

    def __init__(
        self,
        name: str,
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        temperature: float | None = None,
        max_tokens: int | None = None,
        context: int | None = None,
        prices: Prices | None = None,
        timeout: float = 300,
        stream: bool = False,
        concurrency: int | None = None,
        requests_per_minute: int | None = None,
        tokens_per_minute: int | None = None,
        native_tools: bool = True,
        extra_body: Mapping[str, Any] | None = None,
        reasoning: str | None = None,
        max_wait: float = MAX_WAIT,
        prompt_cache: bool = True,
    ) -> None:
        self._prompt_cache = prompt_cache
        super().__init__(
            name,
            base_url=base_url,
            api_key=api_key,
            temperature=temperature,
            max_tokens=max_tokens,
            context=context,
            prices=prices,
            timeout=timeout,
            stream=stream,
            concurrency=concurrency,
            requests_per_minute=requests_per_minute,
            tokens_per_minute=tokens_per_minute,
            native_tools=native_tools,
            extra_body=extra_body,
            reasoning=reasoning,
            max_wait=max_wait,
        )

    async def complete(self, request: Request) -> Message:
        """Send the request to the server."""
        if not request.max_tokens:  # This API insists on a cap.
            request = request.model_copy(update={"max_tokens": self.max_tokens or FIRST_CAP})
        return await super().complete(request)

    def _import_sdk(self) -> Any:
        return require("anthropic", "anthropic")

    def _make_client(self, base_url: str, **options: Any) -> Any:
        # People who know OpenAI's URLs add the version. The run makes the call's span itself.
        url = base_url.removesuffix("/v1")
        return self._sdk.AsyncAnthropic(base_url=url, open_telemetry=False, **options)

    def _exchange_type(self, dialect: Dialect) -> type[Exchange]:
        return Messages

    def _body(self, exchange: Exchange) -> dict[str, Any]:
        body = super()._body(exchange)
        if self._prompt_cache:
            mark_for_cache(body)
        return body
