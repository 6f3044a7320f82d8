"""A model behind an HTTP API, called through its vendor's SDK.

`complete` sends a request in the form that the server is known to take. If the server refuses a
feature, the request goes again without it, and that is remembered. Such a refusal costs nothing,
so it counts as neither a call nor a retry.
"""

from __future__ import annotations

import importlib
import json
import os
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar

import anyio
import anyio.to_thread

from dagflow._graph.spec import check_seconds
from dagflow.models import _providers, _tokens
from dagflow.models._errors import ContextOverflow, ModelError, TransientModelError
from dagflow.models._file import READABLE
from dagflow.models._http.api import Exchange, Form, encodable, origin_of, without_refused
from dagflow.models._http.dialect import FIRST_CAP, Complaint, Dialect, lower_cap
from dagflow.models._http.endpoint import Address, Endpoint
from dagflow.models._json_tools import involves_tools, read_choice
from dagflow.models._limits import Limiter, Throttle
from dagflow.models._messages import Message, Request, Usage, files_of, with_files_from_user
from dagflow.models._meter import guess_usage, text_listener
from dagflow.models._model import Model
from dagflow.models._options import EFFORTS, check_choice, check_temperature, check_texts, json_body
from dagflow.models._providers import provider_at

NO_KEY = "none"  # The clients insist on a key, and local servers ignore it.
_SMALLEST_CONTEXT = 1000
_SHARED_FIELDS = ("reasoning", "text", "output_config")  # `extra_body` adds to what is in these.
_MALFORMED = (ValueError, TypeError, AttributeError, LookupError, OverflowError, RecursionError)


class HttpModel(Model):
    _first_cap = FIRST_CAP
    _vendor: ClassVar[str]  # The name of its SDK, and the start of its environment variables.
    _home: ClassVar[str]
    _url_hint: ClassVar[str]

    def __init__(
        self,
        name: str,
        *,
        base_url: str | None,
        api_key: str | None,
        temperature: float | None,
        reasoning: str | None,
        timeout: float,
        stream: bool,
        native_tools: bool,
        extra_body: Mapping[str, Any] | None,
        **options: Any,
    ) -> None:
        check_texts(base_url=base_url, api_key=api_key)
        check_temperature(temperature)
        check_choice("reasoning", reasoning, EFFORTS)
        check_seconds("timeout", timeout)
        self._key_variable = f"{self._vendor.upper()}_API_KEY"
        url = base_url or os.environ.get(f"{self._vendor.upper()}_BASE_URL") or self._home
        key = (api_key or os.environ.get(self._key_variable) or "").strip() or NO_KEY
        self._address = Address(url, key)
        self._endpoint = Endpoint.at(self._address.url)
        super().__init__(name, media_types=READABLE, **options)
        self._who = f"model {name!r} at {self._address.url}"
        self._temperature = temperature
        self._reasoning = reasoning
        self._timeout = timeout
        self._stream = stream
        self._native_tools = native_tools
        self._extra_body = json_body(extra_body)
        self._sdk: Any = None
        self._asked_for_props = False
        self._one_asker = Limiter()
        self._one_asker.tighten(1, None, None)

    # What each vendor's subclass supplies

    def _import_sdk(self) -> Any:
        raise NotImplementedError

    def _make_client(self, base_url: str, **options: Any) -> Any:
        raise NotImplementedError

    def _exchange_type(self, dialect: Dialect) -> type[Exchange]:
        raise NotImplementedError

    # What the pipeline asks of a model

    @cached_property
    def _call_limiter(self) -> Limiter:
        return self._endpoint.limiter

    @cached_property
    def _call_throttle(self) -> Throttle:
        return self._endpoint.throttle(self.name)

    @property
    def _provider_name(self) -> str:
        known = provider_at(self._address.host)
        return known or ("llama.cpp" if self._dialect.llama_cpp else self._vendor)

    @property
    def _identity(self) -> str:
        options: list[Any] = [self._temperature, self._native_tools, self._extra_body]
        options += [self._reasoning] if self._reasoning else []
        return f"{super()._identity} {self._who} {json.dumps(options, sort_keys=True)}"

    def _cost(self, used: Usage) -> float | None:
        if self.prices is not None:
            return super()._cost(used)
        return _providers.list_price(self.name, self._address.url, used)

    async def __call__(self, request: Request) -> Message:
        await self._load()  # Before the budget asks for a price.
        return await super().__call__(request)

    async def complete(self, request: Request) -> Message:
        """Send the request to the server."""
        await self._load()
        # A reply would tell too late: a team's first call is the plan. No hosted service is asked.
        if self._address.url.startswith("http://") and (
            request.tools or request.grammar or any(files_of(request))
        ):
            await self._ask_for_props()
        request, wasted = with_files_from_user(request), Usage()
        while True:
            dialect = self._dialect
            exchange = self._begin(dialect, dialect.adapt(request))
            body = self._body(exchange)
            try:
                reply = await self._send(exchange, body)
            except Complaint as complaint:
                if (lesser := self._after(complaint, exchange, body, request)) is None:
                    raise self._error(complaint, exchange) from None
                request = lesser
                continue
            used = _added(reply.usage or guess_usage(exchange.request, reply), wasted)
            reply = reply.model_copy(update={"usage": used})
            if not dialect.native_tools and involves_tools(request):
                return read_choice(reply)
            if not request.tools or reply.tool_calls or not await self._tools_were_dropped():
                return reply
            wasted = used

    async def _load(self) -> None:
        if self._sdk is not None:
            return
        if self._address.url == self._home and self._address.key == NO_KEY:
            raise ModelError(
                f"{self._who} needs a key: set {self._key_variable}, give the base URL of another "
                "server, or use a local model"
            )

        def slow_imports() -> Any:
            importlib.import_module("dagflow.models._http.connection")
            self._cost(Usage())
            return self._import_sdk()

        self._sdk = await anyio.to_thread.run_sync(slow_imports)

    # Writing a request

    @property
    def _dialect(self) -> Dialect:
        dialect = self._endpoint.dialects[self.name]
        return dialect if self._native_tools else replace(dialect, native_tools=False)

    def _learn(self, **facts: Any) -> None:
        self._endpoint.dialects[self.name] = replace(self._endpoint.dialects[self.name], **facts)

    def _begin(self, dialect: Dialect, request: Request) -> Exchange:
        kind = self._exchange_type(dialect)
        origin = origin_of(kind.api, self._address.url, self.name)
        show = self._stream or text_listener.get() is not None
        stream = show or dialect.must_stream
        redact = self._address.redact
        form = Form(self.name, self._who, redact, origin, dialect, stream, show, self._reasoning)
        return kind(request, form)

    def _body(self, exchange: Exchange) -> dict[str, Any]:
        body = {"model": self.name, **exchange.body()}
        if self._temperature is not None:
            body["temperature"] = self._temperature
        if exchange.form.stream:
            body["stream"] = True
        if exchange.form.dialect.llama_cpp and isinstance(exchange.request.grammar, str):
            body["grammar"] = exchange.request.grammar
        return {key: body[key] for key in body if key not in exchange.form.dialect.dropped}

    def _with_extras(self, body: dict[str, Any]) -> dict[str, Any]:
        merged = body | self._extra_body
        for key in _SHARED_FIELDS:
            if key in body and isinstance(merged[key], dict):
                merged[key] = body[key] | merged[key]
        return merged

    # Sending it

    def _client(self) -> Any:
        from dagflow.models._http.connection import client_for

        return client_for(self._address, self._sdk, self._make_client)

    async def _send(self, exchange: Exchange, body: dict[str, Any]) -> Message:
        """The reply, or a `Complaint` from the server, or a `ModelError` with no secret in it."""
        try:
            reply = await self._receive(exchange, encodable(self._with_extras(body)))
            self._check_all_was_read(exchange)
        except ModelError as error:
            error.args, error.usage = (self._address.redact(str(error)),), exchange.usage
            raise error from None
        return reply

    async def _receive(self, exchange: Exchange, body: dict[str, Any]) -> Message:
        import httpx2

        from dagflow.models._http.connection import MAX_REPLY_BYTES, ReplyTooLarge

        sdk, who = self._sdk, self._who
        try:
            with anyio.fail_after(self._timeout):
                await self._post(exchange, body)
            if exchange.error:
                raise Complaint(None, exchange.error, {})
            return exchange.message()
        except TimeoutError:
            late = f"{who} did not finish its reply in {self._timeout:g} s"
            raise TransientModelError(late) from None
        except sdk.APIStatusError as error:
            status = error.status_code if error.status_code != 200 else None
            raise Complaint(status, error.body, error.response.headers) from None
        except (ReplyTooLarge, sdk.APIConnectionError, httpx2.RequestError) as error:
            if isinstance(error.__cause__, ReplyTooLarge) or isinstance(error, ReplyTooLarge):
                raise ModelError(
                    f"{who} sent a reply of more than {MAX_REPLY_BYTES // 10**6} MB; "
                    "check the base URL, or set max_tokens"
                ) from None
            cause = str(error.__cause__ or "") or str(error)
            raise TransientModelError(
                f"cannot reach {who} ({cause}); check the base URL and that the server is up"
            ) from None
        except sdk.APIError as error:
            raise Complaint(None, error.body, {}) from None
        except _MALFORMED:
            raise TransientModelError(
                f"{who} sent something that is no reply of a model; check the base URL, "
                f"which {self._url_hint}"
            ) from None

    async def _post(self, exchange: Exchange, body: dict[str, Any]) -> None:
        # Plain JSON: the SDKs' typed replies cost CPU, and are not validated anyway. A whole reply
        # is opened as a stream too, since a server may answer in either way.
        events = await self._client().post(
            exchange.path,
            body=body,
            cast_to=object,
            stream=True,
            stream_cls=self._sdk.AsyncStream[object],
        )
        try:
            headers = events.response.headers
            if headers.get("server") == "llama.cpp" and not exchange.form.dialect.llama_cpp:
                self._learn(llama_cpp=True)
                exchange.form = replace(exchange.form, dialect=self._dialect)
            expected = "event-stream" if body.get("stream") else "json"
            if "event-stream" not in headers.get("content-type", expected):
                return exchange.read(json.loads(await events.response.aread()))
            async for event in events:
                exchange.read(event)
        finally:
            with anyio.CancelScope(shield=True):
                await events.close()

    # Learning from the answer

    def _after(
        self, complaint: Complaint, exchange: Exchange, body: dict[str, Any], request: Request
    ) -> Request | None:
        """The request to send next, if the complaint has shown a form that may work."""
        if not complaint.is_about_the_request:
            return None
        used, sent = exchange.form.dialect, exchange.request
        lesson = used.lesson(sent, body, exchange.format, complaint)
        wiser = replace(used, **lesson)
        if "responses" in lesson and self._exchange_type(wiser) is type(exchange):
            return None  # The API was not ours to choose.
        if wiser != used:
            self._learn(**lesson)
            return request
        if sent.max_tokens and (cap := lower_cap(sent.max_tokens, complaint)):
            # A refusal that names the context depends on the prompt, so this cap is not kept.
            most = max(cap, complaint.context // 2) if complaint.context else cap
            self._learn(most_tokens=min(most, used.most_tokens or most))
            return request.model_copy(update={"max_tokens": cap})
        return without_refused(request, complaint.detail)

    def _error(self, complaint: Complaint, exchange: Exchange) -> ModelError:
        had_files = any(files_of(exchange.request))
        redact = self._address.redact
        error = complaint.as_error(self._who, self._key_variable, redact, had_files=had_files)
        error.usage = exchange.usage
        return error

    def _check_all_was_read(self, exchange: Exchange) -> None:
        """Ollama cuts a long prompt and still answers. Only its count of tokens shows that."""
        read, request = exchange.usage.input_tokens if exchange.usage else 0, exchange.request
        if _SMALLEST_CONTEXT <= read < 0.9 * _tokens.estimate_input(request) and (
            read < 0.9 * _tokens.least_input(request)
        ):
            raise ContextOverflow(
                f"{self._who} read only {read} tokens of a longer prompt; "
                "give the server a larger context",
                read,
            )

    async def _tools_were_dropped(self) -> bool:
        """llama.cpp ignores tools that its chat template lacks, but says so when asked."""
        if self._dialect.llama_cpp:
            await self._ask_for_props()
        return not self._dialect.native_tools

    async def _ask_for_props(self) -> None:
        """Once, read the page on which llama.cpp describes itself."""
        from dagflow.models._http.connection import ReplyTooLarge

        if self._asked_for_props:
            return
        # The calls of a wide graph arrive together, and one question serves them all.
        admission = await self._one_asker.acquire(0)
        try:
            if not self._asked_for_props:
                with anyio.fail_after(10):
                    url = self._address.url.removesuffix("/v1") + "/props"
                    props = await self._client().get(url, cast_to=object)
                # A template may offer tools, and still leave the calls out of past turns.
                able = props["chat_template_caps"]
                if not (able["supports_tools"] and able.get("supports_tool_calls", True)):
                    self._learn(native_tools=False)
                self._learn(llama_cpp=True)
        except (self._sdk.APIError, ReplyTooLarge, TimeoutError, *_MALFORMED):
            pass  # Another server, a proxy or an old build.
        finally:
            self._one_asker.release(admission, 0)
        self._asked_for_props = True


def _added(used: Usage, more: Usage) -> Usage:
    counts = more.model_dump(exclude={"cost", "model"})
    return used.model_copy(update={key: getattr(used, key) + counts[key] for key in counts})
