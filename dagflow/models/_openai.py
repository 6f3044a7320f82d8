"""Calls to any server that speaks OpenAI's chat completions."""

from __future__ import annotations

import importlib
import json
import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any
from urllib.parse import urlsplit

import anyio
import anyio.to_thread

from dagflow._context import active
from dagflow._graph.spec import check_seconds
from dagflow.models import _prices, _tokens
from dagflow.models._dialect import Dialect
from dagflow.models._endpoint import Endpoint
from dagflow.models._errors import (
    BadRequest,
    ContextOverflow,
    ModelError,
    RateLimited,
    TransientModelError,
    classify,
    redact,
)
from dagflow.models._json_tools import involves_tools, read_choice
from dagflow.models._messages import Message, Request
from dagflow.models._model import Meter, Model, text_listener
from dagflow.models._options import check_counts, check_temperature, check_texts, json_body
from dagflow.models._reply import Reply, encodable

_OPENAI = "https://api.openai.com/v1"
_NO_KEY = "none"  # The client insists on a key, and local servers ignore it.
_SMALLEST_CONTEXT = 1000


class OpenAIModel(Model):
    """A model on any OpenAI-compatible server.

    `base_url` and `api_key` default to OPENAI_BASE_URL and OPENAI_API_KEY. `timeout` is each
    call's deadline in seconds. `stream=True` reports the reply as `token` events. `concurrency`
    and the two rates hold for the whole endpoint, across runs; the lowest given wins.
    `native_tools=False` calls tools through JSON replies. `extra_body` goes into every request.
    """

    def __init__(
        self,
        name: str,
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        temperature: float | None = None,
        max_tokens: int | None = None,
        context: int | None = None,
        prices: tuple[float, float] | None = None,
        timeout: float = 300,
        stream: bool = False,
        concurrency: int | None = None,
        requests_per_minute: int | None = None,
        tokens_per_minute: int | None = None,
        native_tools: bool = True,
        extra_body: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(name, context=context, max_tokens=max_tokens, prices=prices)
        check_texts(base_url=base_url, api_key=api_key)
        check_temperature(temperature)
        check_seconds("timeout", timeout)
        self._extra_body = json_body(extra_body)
        check_counts(
            concurrency=concurrency,
            requests_per_minute=requests_per_minute,
            tokens_per_minute=tokens_per_minute,
        )
        url = (base_url or os.environ.get("OPENAI_BASE_URL") or _OPENAI).strip().rstrip("/")
        self._who = f"model {name!r} at {_public(url)}"
        self._key = (api_key or os.environ.get("OPENAI_API_KEY") or "").strip() or _NO_KEY
        if not (self._key.isascii() and self._key.isprintable()):
            raise ModelError("the API key holds a character that no key has; copy it again")
        self._endpoint = Endpoint.at(url)
        self._endpoint.limiter.tighten(concurrency, requests_per_minute, tokens_per_minute)
        self._temperature = temperature
        self._timeout = timeout
        self._stream = stream
        self._native_tools = native_tools
        self._loaded = self._asked_for_props = False

    @property
    def _identity(self) -> str:
        options = [self._temperature, self._native_tools, self._extra_body]
        return f"{super()._identity} {self._who} {json.dumps(options, sort_keys=True)}"

    def _cost(self, input_tokens: int, output_tokens: int, cached: int = 0) -> float | None:
        if self.prices is not None:
            return super()._cost(input_tokens, output_tokens)
        url = self._endpoint.url
        return _prices.list_price(self.name, url, input_tokens, output_tokens, cached)

    async def __call__(self, request: Request) -> Message:
        if not self._loaded:
            await self._load()
        # A reply would tell too late: a team's first call is the plan. No hosted service is asked.
        if request.grammar and self._endpoint.url.startswith("http://"):
            await self._ask_for_props()
        while True:  # Until the request is in a form that the server takes.
            dialect = self._endpoint.dialects[self.name]
            if not self._native_tools:
                dialect = replace(dialect, native_tools=False)
            reply = await self._attempt(dialect, dialect.adapt(request))
            if reply is None:
                continue
            if not dialect.native_tools and involves_tools(request):
                return read_choice(reply)
            if not request.tools or reply.tool_calls or not await self._tools_were_dropped():
                return reply

    async def _load(self) -> None:
        if self._endpoint.url == _OPENAI and self._key == _NO_KEY:
            raise ModelError(
                f"{self._who} needs a key: set OPENAI_API_KEY, give the base URL of another "
                "server, or use a local model"
            )

        def slow_imports() -> None:
            importlib.import_module("openai")
            self._cost(0, 0)

        await anyio.to_thread.run_sync(slow_imports)
        self._loaded = True

    async def _attempt(self, dialect: Dialect, request: Request) -> Message | None:
        """One HTTP call. None means that it taught us a better dialect."""
        self._check_fit(request)
        limiter, meter = self._endpoint.limiter, None
        guess = _tokens.estimate_input(request) + (request.max_tokens or self.max_tokens or 0)
        with active().queueing():
            admission = await limiter.acquire(guess)
        try:
            with await Meter.reserve(self, request) as meter:
                stream = self._stream or text_listener.get() is not None
                body = dialect.body(meter.request, self._temperature, stream)
                return await self._exchange(body, meter)
        except RateLimited as error:
            limiter.pause(1.0 if error.retry_after is None else error.retry_after)
            raise
        except BadRequest as error:
            dialects = self._endpoint.dialects
            if (lesser := dialects[self.name].after_refusal(body, error.detail)) is None:
                raise
            dialects[self.name] = lesser
            return None
        finally:
            limiter.release(admission, meter.input_tokens + meter.output_tokens if meter else 0)

    async def _exchange(self, body: dict[str, Any], meter: Meter) -> Message:
        import httpx2
        import openai

        reply = Reply(meter, streamed="stream" in body)
        try:
            with anyio.fail_after(self._timeout):
                await self._post(encodable({"model": self.name, **body, **self._extra_body}), reply)
            if reply.error:
                raise classify(self._who, None, reply.error, {}, self._key)
            message = reply.message(self._who, self._key)
        except TimeoutError:
            late = f"{self._who} did not finish its reply in {self._timeout:g} s"
            raise TransientModelError(late) from None
        except openai.APIStatusError as error:
            headers = error.response.headers
            raise classify(self._who, error.status_code, error.body, headers, self._key) from None
        except (openai.APIConnectionError, httpx2.TransportError) as error:
            cause = redact(str(error.__cause__ or "") or str(error), self._key)
            raise TransientModelError(
                f"cannot reach {self._who} ({cause}); check the base URL and that the server is up"
            ) from None
        except openai.APIError as error:
            raise classify(self._who, None, error.body, {}, self._key) from None
        except (ValueError, TypeError, AttributeError, KeyError, OverflowError, RecursionError):
            raise TransientModelError(
                f"{self._who} sent something that is no chat completion; check the base URL, "
                "which usually ends in /v1"
            ) from None
        if reply.from_llama_cpp:
            self._learn(llama_cpp=True)
        self._check_all_was_read(meter)
        meter.estimate(message)
        return meter.checked(message)

    async def _post(self, body: dict[str, Any], reply: Reply) -> None:
        # Plain JSON: the client's typed replies cost CPU, and are not validated anyway.
        from openai import AsyncStream

        client, path = self._endpoint.client(self._key), "/chat/completions"
        if "stream" not in body:
            whole: Any = await client.post(path, body=body, cast_to=object)
            return reply.add(whole)
        chunks = await client.post(
            path, body=body, cast_to=object, stream=True, stream_cls=AsyncStream[Any]
        )
        try:
            if "event-stream" not in chunks.response.headers.get("content-type", "event-stream"):
                return reply.add(json.loads(await chunks.response.aread()))
            async for chunk in chunks:
                reply.add(chunk)
        finally:
            with anyio.CancelScope(shield=True):
                await chunks.close()

    def _check_all_was_read(self, meter: Meter) -> None:
        """Ollama cuts a long prompt and still answers. Only its count of tokens shows that."""
        read = meter.input_tokens
        if _SMALLEST_CONTEXT <= read < 0.9 * _tokens.estimate_input(meter.request) and (
            read < 0.9 * _tokens.least_input(meter.request)
        ):
            raise ContextOverflow(
                f"{self._who} read only {read} tokens of a longer prompt; "
                "give the server a larger context",
                read,
            )

    async def _tools_were_dropped(self) -> bool:
        """llama.cpp ignores tools that its chat template lacks, but says so when asked."""
        if self._endpoint.dialects[self.name].llama_cpp:
            await self._ask_for_props()
        return not self._endpoint.dialects[self.name].native_tools

    async def _ask_for_props(self) -> None:
        """Once, read the page on which llama.cpp describes itself."""
        import openai

        if self._asked_for_props:
            return
        url = self._endpoint.url.removesuffix("/v1") + "/props"
        try:
            props: Any = await self._endpoint.client(self._key).get(
                url, cast_to=object, options={"timeout": 10}
            )
            if not props["chat_template_caps"]["supports_tools"]:
                self._learn(native_tools=False)
            self._learn(llama_cpp=True)
        except (openai.APIError, ValueError, TypeError, KeyError):
            pass  # Another server, a proxy or an old build.
        self._asked_for_props = True

    def _learn(self, **facts: Any) -> None:
        self._endpoint.dialects[self.name] = replace(self._endpoint.dialects[self.name], **facts)


def _public(url: str) -> str:
    """The URL without any password or query, for messages."""
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid:
        raise ModelError("the base URL must look like http://localhost:11434/v1 or https://host/v1")
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
