"""A model behind an HTTP API, called through its vendor's SDK.

`complete` sends a request in the form that the server is known to take. If the server refuses a
feature, the request goes again without it, and once that has worked it is remembered. Such a
refusal costs nothing, so it counts as neither a call nor a retry.
"""

from __future__ import annotations

import importlib
import json
import logging
import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar

import anyio
import anyio.to_thread

from dagflow._context import active
from dagflow._graph.spec import check_seconds
from dagflow.models import _providers, _tokens
from dagflow.models._errors import ContextOverflow, ModelError, TransientModelError
from dagflow.models._file import READABLE
from dagflow.models._http.api import Exchange, Form, encodable, origin_of
from dagflow.models._http.dialect import (
    FIRST_CAP,
    FOR_ONE_CALL,
    Complaint,
    Dialect,
    Lesson,
    combined,
)
from dagflow.models._http.endpoint import Address, Endpoint
from dagflow.models._http.schemas import with_own_names
from dagflow.models._json_tools import involves_tools, read_choice
from dagflow.models._limits import Limiter, Throttle
from dagflow.models._messages import Message, Request, Usage, files_of, with_files_from_user
from dagflow.models._meter import guess_usage, open_meter, text_listener
from dagflow.models._model import Model
from dagflow.models._options import EFFORTS, check_choice, check_temperature, check_texts, json_body
from dagflow.models._providers import habits_of, provider_at

logger = logging.getLogger("dagflow")

NO_KEY = "none"  # The clients insist on a key, and local servers ignore it.
_SMALLEST_CONTEXT = 1000
_SHARED_FIELDS = ("reasoning", "text", "output_config")  # `extra_body` adds to what is in these.
_MALFORMED = (ValueError, TypeError, AttributeError, LookupError, OverflowError, RecursionError)


class HttpModel(Model):
    _first_cap = FIRST_CAP
    _vendor: ClassVar[str]  # The name of its SDK, and the start of its environment variables.
    _home: ClassVar[str]
    _url_hint: ClassVar[str]
    _habits: ClassVar[Lesson] = {}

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
        self._known = self._habits | habits_of(name, self._address.host)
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
        if known := provider_at(self._address.host):
            return known.name
        return "llama.cpp" if self._dialect().llama_cpp else self._vendor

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
            exchange, reply = await self._negotiate(request)
            dialect = exchange.form.dialect
            used = _added(reply.usage or guess_usage(exchange.request, reply), wasted)
            reply = reply.model_copy(update={"usage": used})
            if not dialect.native_tools and involves_tools(request):
                return read_choice(reply)
            if reply.tool_calls and dialect.ascii_arguments:
                return with_own_names(reply, request)
            if not request.tools or reply.tool_calls or not await self._tools_were_dropped():
                return reply
            active().withdraw("the server left the tools out")
            wasted = used

    async def _negotiate(self, request: Request) -> tuple[Exchange, Message]:
        """A change stays while it gets another answer. If the refusal is the same, it is undone."""
        kept: Lesson = {}
        lesson: Lesson = {}
        untried: Iterator[Lesson] = iter(())
        refused, said = [], None
        exchange, body = self._begin(request)
        while True:
            try:
                reply = await self._send(exchange, body)
            except Complaint as complaint:
                if exchange.has_shown or not complaint.is_about_the_request:
                    raise self._error(complaint, exchange) from None
                refused.append(body)
                if complaint.message != said:
                    kept, said = combined(kept, lesson), complaint.message
                    sent = exchange.request, exchange.format, self._reasoning
                    untried = exchange.form.dialect.lessons(complaint, *sent)
                for lesson in untried:
                    exchange, body = self._begin(request, kept, lesson)
                    if body not in refused:
                        break
                else:
                    raise self._error(complaint, exchange) from None
            else:
                if lesson:
                    self._learn(combined(kept, lesson))
                return exchange, reply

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

    def _dialect(self, *lessons: Lesson) -> Dialect:
        asked: Lesson = {} if self._native_tools else {"native_tools": False}
        learnt = self._endpoint.lessons.get(self.name, {})
        return Dialect(**combined(self._known, asked, learnt, *lessons))

    def _learn(self, lesson: Lesson) -> None:
        lesson = {name: value for name, value in lesson.items() if name not in FOR_ONE_CALL}
        before = self._endpoint.lessons.get(self.name, {})
        if (after := combined(before, lesson)) != before:
            self._endpoint.lessons[self.name] = after
            overrules_user = {"efforts", "thinking_off", "temperature"} & {
                *lesson,
                *lesson.get("dropped", ()),
            }
            level = logging.WARNING if overrules_user else logging.INFO
            logger.log(level, "from now on, %s is called with %s", self._who, lesson)

    def _begin(self, request: Request, *lessons: Lesson) -> tuple[Exchange, dict[str, Any]]:
        dialect = self._dialect(*lessons)
        kind = self._exchange_type(dialect)
        origin = origin_of(kind.api, self._address.url, self.name)
        show = self._stream or text_listener.get() is not None
        stream = show if dialect.stream is None else dialect.stream
        effort = self._reasoning and dialect.efforts.get(self._reasoning, self._reasoning)
        redact = self._address.redact
        form = Form(self.name, self._who, redact, origin, dialect, stream, show, effort)
        exchange = kind(dialect.adapt(request), form)
        return exchange, self._body(exchange)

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
            if exchange.has_begun and not exchange.ending and (meter := open_meter.get()):
                meter.cut_off()
            raise error from None
        return reply

    async def _receive(self, exchange: Exchange, body: dict[str, Any]) -> Message:
        import httpx2

        from dagflow.models._http.connection import MAX_REPLY_BYTES, ReplyTooLarge

        sdk, who = self._sdk, self._who
        try:
            with anyio.fail_after(self._timeout) as silence:
                await self._post(exchange, body, silence)
            if exchange.error:
                raise Complaint(None, exchange.error, {})
            return exchange.message()
        except TimeoutError:
            exchange.has_begun = True  # As far as we know, it is still writing.
            late = f"{who} sent nothing of its reply for {self._timeout:g} s; raise its timeout"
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

    async def _post(
        self, exchange: Exchange, body: dict[str, Any], silence: anyio.CancelScope
    ) -> None:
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
                self._learn({"llama_cpp": True})
                dialect = replace(exchange.form.dialect, llama_cpp=True)
                exchange.form = replace(exchange.form, dialect=dialect)
            expected = "event-stream" if body.get("stream") else "json"
            if "event-stream" not in headers.get("content-type", expected):
                return exchange.read(json.loads(await events.response.aread()))
            async for event in events:  # Comments and pings are not among them.
                silence.deadline, exchange.has_begun = anyio.current_time() + self._timeout, True
                exchange.read(event)
        finally:
            with anyio.CancelScope(shield=True):
                await events.close()

    # Reading the answer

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
        if self._dialect().llama_cpp:
            await self._ask_for_props()
        return not self._dialect().native_tools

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
                    self._learn({"native_tools": False})
                self._learn({"llama_cpp": True})
        except (self._sdk.APIError, ReplyTooLarge, TimeoutError, *_MALFORMED):
            pass  # Another server, a proxy or an old build.
        finally:
            self._one_asker.release(admission, 0)
        self._asked_for_props = True


def _added(used: Usage, more: Usage) -> Usage:
    counts = more.model_dump(exclude={"cost", "model"})
    return used.model_copy(update={key: getattr(used, key) + counts[key] for key in counts})
