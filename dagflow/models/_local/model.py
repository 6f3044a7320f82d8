"""A model that runs in this process, through llama.cpp's embedded server."""

from __future__ import annotations

import atexit
import math
import os
import secrets
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

import anyio.to_thread

from dagflow._concurrency.waiting import Line
from dagflow._context import active
from dagflow._extras import require
from dagflow._graph.spec import check_count, check_seconds
from dagflow._progress import bar
from dagflow.models._errors import ModelError
from dagflow.models._http.endpoint import Endpoint
from dagflow.models._http.openai import OpenAIModel
from dagflow.models._local.weights import find_gguf
from dagflow.models._messages import Message, Request
from dagflow.models._meter import listening, reading_listener
from dagflow.models._model import Model
from dagflow.models._options import (
    EFFORTS,
    check_choice,
    check_counts,
    check_temperature,
    json_body,
)
from dagflow.models._tokens import most_input

# Apache-2.0, multilingual, trained for tools, and 2.5 GB at four bits: it fits a laptop.
DEFAULT = "Qwen/Qwen3-4B-GGUF"
_SLOTS = 4
_MAX_TOKENS = 1024
_BATCH = 128  # Tokens of a prompt that are read between two reports of progress.
_SPARE = 0.5  # A core that is less busy than this counts as free.
_PROMPT_ADDITIONS = 200  # Tokens that a chat template may add.
_TOOL_WORDING = 400  # And the wording of JSON tools.
# A tiny model repeats itself until it is stopped, so it gets a penalty and a shorter reply. The
# penalty would keep a better model from quoting code. A quote mark ends a match, to spare JSON.
_TINY_BYTES = 500_000_000
_TINY_MAX_TOKENS = 512
_NO_LOOPS = {"dry_multiplier": 0.8, "dry_allowed_length": 8, "dry_sequence_breakers": ['"']}


class _Server:
    """A running llama.cpp. Its slots share one context, which takes most of its memory."""

    def __init__(self, path: Path, context: int, threads: int) -> None:
        self.key = secrets.token_urlsafe(32)
        self._handle = _serve(path, context, threads, self.key)
        self.url = f"{self._handle.listening_address}/v1"
        self.endpoint = Endpoint.at(self.url)
        self._context, self._taken = context, 0
        self._line = Line()

    async def enter(self, tokens: int) -> None:
        """Wait for room in the context. A call that may need all of it goes alone."""

        def take() -> float:
            if self._taken and self._taken + tokens > self._context:
                return math.inf
            self._taken += tokens
            return 0

        await self._line.wait(take)

    def leave(self, tokens: int) -> None:
        with self._line.changing():
            self._taken -= tokens


_lock = threading.Lock()
_servers: dict[tuple[Path, int, int | None], _Server] = {}
atexit.register(_servers.clear)  # Stop llama.cpp's threads before the interpreter goes.


class LocalModel(Model):
    """A model that needs no key. It is downloaded and started by its first call.

    `source` is a Hugging Face repository (`owner/name`, or `owner/name:Q8_0` to pick a file), a
    GGUF file, or a folder. It is served on loopback only, behind a random key. Needs the `local`
    extra. `max_tokens` is 1,024 by default, or 512 for a file under 500 MB. Any `reasoning` but
    `none` lets a model think first, which is slow on a CPU. `threads` is by default the number of
    cores that are free when the model starts.
    """

    _first_cap = _MAX_TOKENS

    def __init__(
        self,
        source: str | PathLike[str] = DEFAULT,
        *,
        context: int = 8192,
        max_tokens: int | None = None,
        temperature: float = 0.3,
        threads: int | None = None,
        timeout: float = 900,
        stream: bool = False,
        reasoning: str | None = None,
        extra_body: Mapping[str, Any] | None = None,
    ) -> None:
        name = os.fspath(source) if isinstance(source, PathLike) else source
        super().__init__(name, context=context, max_tokens=max_tokens, prices=(0.0, 0.0))
        check_count("context", context)
        check_counts(threads=threads)
        check_temperature(temperature)
        check_seconds("timeout", timeout)
        check_choice("reasoning", reasoning, EFFORTS)
        self._context = context
        self._temperature = temperature
        self._threads = threads
        self._timeout = timeout
        self._stream = stream
        self._thinks = reasoning not in (None, "none")
        self._extra_body = json_body(extra_body)
        self._started: tuple[_Server, OpenAIModel] | None = None

    @property
    def _identity(self) -> str:
        more = [self._thinks, self._extra_body] if self._thinks or self._extra_body else ""
        return f"{super()._identity} {self._temperature}{more}"

    async def complete(self, request: Request) -> Message:
        """Start the model if it is not running, and pass the request to it."""
        with active().queueing():
            if self._started is None:
                self._started = await anyio.to_thread.run_sync(self._start, abandon_on_cancel=True)
            server, client = self._started
            # The ceiling, since running out of room would fail every call that is under way.
            need = most_input(request) + _PROMPT_ADDITIONS + (client.max_tokens or 0)
            need += _TOOL_WORDING if request.tools else 0
            await server.enter(need)
        try:
            with _showing_the_wait():
                return await client(request)
        finally:
            server.leave(need)

    def _start(self) -> tuple[_Server, OpenAIModel]:
        require("xllamacpp", "local")  # Before a long download.
        with _lock:
            path = find_gguf(self.name)
            settings = (path, self._context, self._threads)
            if settings not in _servers:
                _servers[settings] = _Server(path, self._context, self._threads or _free_cores())
            server = _servers[settings]
        tiny = path.stat().st_size < _TINY_BYTES
        server.endpoint.lessons.setdefault(self.name, {"llama_cpp": True, "stream": True})
        return server, OpenAIModel(
            self.name,
            base_url=server.url,
            api_key=server.key,
            temperature=self._temperature,
            max_tokens=self.max_tokens or (_TINY_MAX_TOKENS if tiny else _MAX_TOKENS),
            context=self.context,
            prices=self.prices,
            timeout=self._timeout,
            stream=self._stream,
            concurrency=_SLOTS,
            extra_body={
                "chat_template_kwargs": {"enable_thinking": self._thinks},
                "return_progress": True,
                **(_NO_LOOPS if tiny else {}),
                **self._extra_body,
            },
        )


@contextmanager
def _showing_the_wait() -> Iterator[None]:
    """On a CPU, a prompt can take a minute to read before the first token comes."""
    with ExitStack() as stack:
        bars: list[Any] = []

        def show(read: int, total: int) -> None:
            if read >= total:
                return stack.close()
            if not bars:
                bars.append(stack.enter_context(bar("Reading the prompt", total, "tokens")))
            bars[0].update(read - bars[0].n)

        with listening(reading_listener, show):
            yield


def _free_cores() -> int:
    """llama.cpp's threads spin, so they slow down badly once they share a core."""
    import loky

    usable = loky.cpu_count(only_physical_cores=True)  # Within any quota.
    idle = sum(1 - busy / 100 for busy in require("psutil", "local").cpu_percent(0.5, percpu=True))
    return max(1, min(int(usable), int(idle + _SPARE)))


def _serve(path: Path, context: int, threads: int, key: str) -> Any:
    llama = require("xllamacpp", "local")
    params = llama.CommonParams()
    params.model.path = str(path)
    params.hostnames = ["127.0.0.1"]
    params.port = 0
    params.api_keys = [key]
    params.cors_origins = "localhost"
    params.ui = params.endpoint_slots = False
    params.n_parallel = _SLOTS
    params.n_ctx = context
    params.n_batch = params.n_ubatch = _BATCH
    params.kv_unified = True
    # llama.cpp rearranges some weights for the CPU, and a mapped file would stay beside them.
    params.load_mode = llama.llama_load_mode.LLAMA_LOAD_MODE_NONE
    params.cache_ram_mib = 0
    params.cpuparams.n_threads = params.cpuparams_batch.n_threads = threads
    params.verbosity = 0
    try:
        return llama.Server(params)
    except RuntimeError as error:
        raise ModelError(
            f"llama.cpp cannot load {path} ({error}); check that the file is whole, "
            "or try a smaller model or context"
        ) from None
