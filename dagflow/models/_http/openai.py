"""A model on any server that speaks one of OpenAI's two APIs."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from dagflow.models._http.api import Exchange
from dagflow.models._http.chat import Chat
from dagflow.models._http.dialect import Dialect
from dagflow.models._http.model import HttpModel
from dagflow.models._http.responses import Responses
from dagflow.models._model import MAX_WAIT, Prices
from dagflow.models._options import APIS, Api, check_choice


class OpenAIModel(HttpModel):
    """A model at OpenAI, or on any compatible server.

    `base_url` and `api_key` default to OPENAI_BASE_URL and OPENAI_API_KEY. With no `api`, it uses
    chat completions until the server asks for Responses. `reasoning` is an effort such as `low`.
    `timeout` is the seconds of silence to bear. `stream=True` reports the reply as `token` events.
    `concurrency` and the two rates hold for the whole endpoint, across runs; the lowest given wins.
    `native_tools=False` calls tools through JSON replies. `extra_body` goes into every request.
    """

    _vendor, _home, _url_hint = "openai", "https://api.openai.com/v1", "usually ends in /v1"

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
        api: Api | None = None,
        reasoning: str | None = None,
        max_wait: float = MAX_WAIT,
    ) -> None:
        check_choice("api", api, APIS)
        self._api = api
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

    def _import_sdk(self) -> Any:
        import openai

        return openai

    def _make_client(self, base_url: str, **options: Any) -> Any:
        return self._sdk.AsyncOpenAI(base_url=base_url, **options)

    def _exchange_type(self, dialect: Dialect) -> type[Exchange]:
        responses = self._api == "responses" if self._api else dialect.responses
        return Responses if responses else Chat

    def _with_extras(self, body: dict[str, Any]) -> dict[str, Any]:
        """An effort in `extra_body`, under its name in chat, survives the move to Responses."""
        body = super()._with_extras(body)
        if "input" in body and "reasoning_effort" in body:
            body["reasoning"] = body.get("reasoning", {}) | {"effort": body.pop("reasoning_effort")}
        return body
