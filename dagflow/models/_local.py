"""A model that runs in this process, through llama.cpp's embedded server."""

from __future__ import annotations

import atexit
import os
import secrets
import threading
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import anyio.to_thread

from dagflow._context import active
from dagflow._extras import require
from dagflow._graph.spec import check_count, check_seconds
from dagflow.models._errors import ModelError
from dagflow.models._messages import Message, Request
from dagflow.models._model import Model
from dagflow.models._openai import OpenAIModel
from dagflow.models._options import check_counts, check_temperature
from dagflow.models._weights import find_gguf

# Apache-2.0, multilingual, trained for tools, and 2.5 GB at four bits: it fits a laptop.
DEFAULT = "Qwen/Qwen3-4B-GGUF"
_SLOTS = 4
_MAX_TOKENS = 1024
# A tiny model repeats itself until it is stopped, so it gets a penalty and a shorter reply. The
# penalty would keep a better model from quoting code. A quote mark ends a match, to spare JSON.
_TINY_BYTES = 500_000_000
_TINY_MAX_TOKENS = 512
_NO_LOOPS = {"dry_multiplier": 0.8, "dry_allowed_length": 8, "dry_sequence_breakers": ['"']}


@dataclass(frozen=True, slots=True)
class _Server:
    handle: Any
    key: str


_lock = threading.Lock()
_servers: dict[tuple[Path, int, int], _Server] = {}
atexit.register(_servers.clear)  # Stop llama.cpp's threads before the interpreter goes.


class LocalModel(Model):
    """A model that needs no key. It is downloaded and started by its first call.

    `source` is a Hugging Face repository (`owner/name`, or `owner/name:Q8_0` to pick a file), a
    GGUF file, or a folder. It is served on loopback only, behind a random key. Needs the `local`
    extra. `max_tokens` is 1,024 by default, or 512 for a file under 500 MB.
    """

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
    ) -> None:
        name = os.fspath(source) if isinstance(source, PathLike) else source
        super().__init__(name, context=context, max_tokens=max_tokens, prices=(0.0, 0.0))
        check_count("context", context)
        check_counts(threads=threads)
        check_temperature(temperature)
        check_seconds("timeout", timeout)
        self._context = context
        self._temperature = temperature
        # llama.cpp's threads spin, so they slow down badly once they share a core.
        self._threads = threads or max(1, (os.cpu_count() or 2) // 2)
        self._timeout = timeout
        self._stream = stream
        self._client: OpenAIModel | None = None

    @property
    def _identity(self) -> str:
        return f"{super()._identity} {self._temperature}"

    async def __call__(self, request: Request) -> Message:
        if self._client is None:
            with active().queueing():
                self._client = await anyio.to_thread.run_sync(self._start, abandon_on_cancel=True)
        return await self._client(request)

    def _start(self) -> OpenAIModel:
        require("xllamacpp", "local")  # Before a long download.
        with _lock:
            path = find_gguf(self.name)
            settings = (path, self._context, self._threads)
            if settings not in _servers:
                _servers[settings] = _serve(*settings)
            server = _servers[settings]
        tiny = path.stat().st_size < _TINY_BYTES
        client = OpenAIModel(
            self.name,
            base_url=f"{server.handle.listening_address}/v1",
            api_key=server.key,
            temperature=self._temperature,
            max_tokens=self.max_tokens or (_TINY_MAX_TOKENS if tiny else _MAX_TOKENS),
            context=self.context,
            prices=self.prices,
            timeout=self._timeout,
            stream=self._stream,
            concurrency=_SLOTS,
            extra_body={
                "chat_template_kwargs": {"enable_thinking": False},  # Too slow on a CPU.
                **(_NO_LOOPS if tiny else {}),
            },
        )
        client._learn(llama_cpp=True)
        return client


def _serve(path: Path, context: int, threads: int) -> _Server:
    llama = require("xllamacpp", "local")
    key = secrets.token_urlsafe(32)
    params = llama.CommonParams()
    params.model.path = str(path)
    params.hostnames = ["127.0.0.1"]
    params.port = 0
    params.api_keys = [key]
    params.cors_origins = "localhost"
    params.ui = params.endpoint_slots = False
    params.n_parallel = _SLOTS
    params.n_ctx = context * _SLOTS  # The slots divide it.
    params.cache_ram_mib = 0
    params.cpuparams.n_threads = params.cpuparams_batch.n_threads = threads
    params.verbosity = 0
    try:
        return _Server(llama.Server(params), key)
    except RuntimeError as error:
        raise ModelError(
            f"llama.cpp cannot load {path} ({error}); check that the file is whole, "
            "or try a smaller model or context"
        ) from None
