"""Records a model's calls to a file, and replays them offline.

The file is JSON Lines: a header with the version, then one call to a line. Replies are found by
their request, so the order in which calls finish does not matter.
"""

from __future__ import annotations

import difflib
import json
import threading
from collections import Counter, defaultdict
from os import PathLike
from pathlib import Path

from pydantic import Field, ValidationError

from dagflow._errors import GraphError
from dagflow.models._errors import ContextOverflow, ModelError
from dagflow.models._messages import Data, Message, Request
from dagflow.models._model import Meter, Model, listening, meter_listener, stream_text

VERSION = 1


class _Header(Data):
    dagflow_recording: int
    model: str


class _Call(Data):
    request: Request
    reply: Message | None = None  # None: the request overflowed `context`, which shapes the run.
    context: int | None = None
    input_tokens: int = Field(default=0, ge=0, lt=2**53)
    output_tokens: int = Field(default=0, ge=0, lt=2**53)


class Recorded(Model):
    """Replays the calls in the file at `path`. With `model`, records those that it lacks.

    Only requests, replies and token counts are stored: no key, header or address.
    """

    def __init__(self, path: str | PathLike[str], model: Model | None = None) -> None:
        if not isinstance(path, str | PathLike) or not isinstance(model, Model | None):
            raise GraphError("Recorded takes a path, then the model to record, if there is one")
        self._path = Path(path)
        self._model = model
        self._calls: defaultdict[str, list[_Call]] = defaultdict(list)
        self._played: Counter[str] = Counter()
        self._lock = threading.Lock()
        self._line_is_open = False  # An editor may save the file with no final newline.
        if model and not (self._path.exists() and self._path.stat().st_size):
            self._append(_Header(dagflow_recording=VERSION, model=model.name))
        name = self._read()
        if model and model.name != name:
            raise ModelError(f"{path} recorded {name!r}; give {model.name!r} a file of its own")
        super().__init__(name, prices=(0.0, 0.0))

    @property
    def _identity(self) -> str:
        return f"{super()._identity} {self._path.resolve()}"

    async def __call__(self, request: Request) -> Message:
        key = _key(request)
        with self._lock:
            # Equal requests, such as a vote's, get their own replies in turn.
            calls, turn = self._calls.get(key, []), self._played[key]
            self._played[key] += 1
        if self._model and turn >= len(calls):
            return await self._record(self._model, request)
        if not calls:
            raise ModelError(self._explain_miss(request))
        call = calls[turn % len(calls)]
        if call.reply is None:
            raise ContextOverflow(f"the prompt is too long for {self.name}", call.context)
        capped = request.model_copy(update={"max_tokens": call.output_tokens or 1})
        with await Meter.reserve(self, capped) as meter:
            meter.input_tokens, meter.output_tokens = call.input_tokens, call.output_tokens
            if call.reply.content:
                stream_text(call.reply.content)
            return meter.checked(call.reply)

    async def _record(self, model: Model, request: Request) -> Message:
        meters: list[Meter] = []
        try:
            with listening(meter_listener, meters.append):
                reply = await model(request)
        except ContextOverflow as error:
            self._append(_Call(request=request, context=error.context))
            raise
        self._append(
            _Call(
                request=request,
                reply=reply,
                input_tokens=sum(meter.input_tokens for meter in meters),
                output_tokens=sum(meter.output_tokens for meter in meters),
            )
        )
        return reply

    def _append(self, line: Data) -> None:
        text = line.model_dump_json(exclude_defaults=True) + "\n"
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with self._lock, self._path.open("a", encoding="utf-8") as file:
                file.write("\n" + text if self._line_is_open else text)
                self._line_is_open = False
        except OSError as error:
            raise ModelError(f"cannot write the recording {self._path}: {error.strerror}") from None

    def _read(self) -> str:
        try:
            text = self._path.read_text(encoding="utf-8-sig")
        except (OSError, UnicodeError) as error:
            raise ModelError(
                f"cannot read the recording ({error}); to make one, use Recorded(path, model)"
            ) from None
        self._line_is_open = not text.endswith("\n")
        lines = [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
        try:
            header = json.loads(lines[0][1])
            version, name = int(header["dagflow_recording"]), str(header["model"])
        except (ValueError, LookupError, TypeError, OverflowError, RecursionError):
            raise ModelError(f"{self._path} is not a dagflow recording") from None
        if version != VERSION:
            raise ModelError(f"{self._path} is a version {version} recording; upgrade dagflow")
        for number, line in lines[1:]:
            try:
                call = _Call.model_validate_json(line)
            except ValidationError:
                raise ModelError(f"line {number} of {self._path} is damaged; delete it") from None
            self._calls[_key(call.request)].append(call)
        return name

    def _explain_miss(self, request: Request) -> str:
        miss = f"{self._path} has no reply to this request; record it with Recorded(path, model)"
        asked = _lines(request)
        recorded = [_lines(calls[0].request) for calls in self._calls.values()]
        if not recorded:
            return miss
        nearest = min(recorded, key=lambda lines: len(set(lines) ^ set(asked)))
        diff = difflib.unified_diff(nearest, asked, "recorded", "asked", n=1, lineterm="")
        return "\n".join([f"{miss}. It differs from the nearest one:", *list(diff)[:40]])


def _key(request: Request) -> str:
    return json.dumps(request.model_dump(exclude_defaults=True), sort_keys=True)


def _lines(request: Request) -> list[str]:
    text = request.model_dump_json(exclude_defaults=True, indent=1)
    return text.replace("\\n", "\n").split("\n")
