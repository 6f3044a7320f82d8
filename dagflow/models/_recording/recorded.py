"""Records a model's calls to a file, and replays them offline.

The file is JSON Lines: a header with the version, then one call to a line. Replies are found by
their request, so the order in which calls finish does not matter.

A `prompts` line holds the library's prompt templates as they were for the calls below it, so that
a later release can tell its own words from the user's. Version 1 has no such line, and its
templates are kept in `_formats`.
"""

from __future__ import annotations

import difflib
import json
import threading
import uuid
from collections import Counter
from itertools import pairwise
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import Field, TypeAdapter, ValidationError

from dagflow._errors import GraphError
from dagflow._files import create_private
from dagflow._formats.recordings import OldListings, Released, prompts_of_version_1, unchecked
from dagflow.models._errors import ContextOverflow, ModelError
from dagflow.models._fake import FakeModel
from dagflow.models._messages import Data, Message, Request, Usage
from dagflow.models._meter import Meter, listening, meter_listener, take_over
from dagflow.models._model import Model
from dagflow.models._recording.wording import Comparison, Templates, current_templates

if TYPE_CHECKING:
    from dagflow._runs.run import Run

VERSION = 3


class _Header(Data):
    dagflow_recording: int
    model: str


class _Prompts(Data):
    prompts: Templates


class _Call(Data):
    request: Request
    reply: Message | None = None  # None: the request overflowed `context`, which shapes the run.
    context: int | None = None
    input_tokens: int = Field(default=0, ge=0, lt=2**53)
    output_tokens: int = Field(default=0, ge=0, lt=2**53)


_LINE: TypeAdapter[_Call | _Prompts] = TypeAdapter(_Call | _Prompts)


class _Section:
    """The calls that were recorded with one set of templates, as today's requests find them."""

    def __init__(self, calls: list[_Call], recorded_with: Templates, today: Templates) -> None:
        self.comparison, exact = Comparison(recorded_with, today), Comparison(recorded_with)
        self.calls: dict[str, dict[str, list[_Call]]] = {}
        for call in calls:
            alike = self.calls.setdefault(self.comparison.key(call.request), {})
            alike.setdefault(exact.key(call.request), []).append(call)

    def find(self, request: Request, exact_key: str) -> list[_Call]:
        """A change of templates can give several requests one key. The nearest is then meant."""
        if not (alike := self.calls.get(self.comparison.key(request))):
            return []
        if exact_key in alike:
            return alike[exact_key]
        asked = _word_pairs(exact_key)
        calls = alike[min(alike, key=lambda key: len(_word_pairs(key) ^ asked))]
        return calls if any(map(self.comparison.is_reworded, (request, calls[0].request))) else []


class Recorded(Model):
    """Replays the calls in the file at `path`. With `model`, records those that it lacks.

    A change to dagflow's own prompts is no miss. No key, header or address is stored.
    """

    def __init__(self, path: str | PathLike[str], model: Model | None = None) -> None:
        if not isinstance(path, str | PathLike) or not isinstance(model, Model | None):
            raise GraphError("Recorded takes a path, then the model to record, if there is one")
        self._start(Path(path), model)
        if model and not (self._path.exists() and self._path.stat().st_size):
            self._append(_Header(dagflow_recording=VERSION, model=model.name))
        name = self._read()
        if model and model.name != name:
            raise ModelError(f"{path} recorded {name!r}; give {model.name!r} a file of its own")
        super().__init__(name, prices=(0.0, 0.0))

    @classmethod
    def from_run(cls, run: Run[Any], path: str | PathLike[str] | None = None) -> Recorded:
        """Replays the replies that a run's models gave. With `path`, also saves them there."""
        if not (made := [call for call in run.calls() if call.reply is not None]):
            raise ModelError(
                f"run {run.id!r} has recorded no model's reply, so none can be replayed"
            )
        counts = {"input_tokens", "output_tokens"}
        calls = [
            _Call(request=c.request, reply=c.reply, **c.usage.model_dump(include=counts))
            for c in made
        ]
        self = cls.__new__(cls)
        self._start(Path(path or f"run {run.id}"), None)
        if path is not None:
            if self._path.exists():
                raise ModelError(f"{path} exists; delete it, or give another path")
            for line in (_Header(dagflow_recording=VERSION, model=made[0].model), *calls):
                self._append(line)
            return cls(path)
        self._calls, self._listings = [(current_templates(), calls)], OldListings(())
        self._source = uuid.uuid4().hex
        Model.__init__(self, made[0].model, prices=(0.0, 0.0))
        return self

    def _start(self, path: Path, model: Model | None) -> None:
        self._path, self._source = path, str(path.resolve())
        self._model = model
        self._calls: list[tuple[Templates, list[_Call]]] = []
        self._indexed: tuple[Templates, list[_Section]] = ({}, [])
        self._released: Released | None = None
        self._last_templates: Templates | None = None  # Those of the last call that this wrote.
        self._played: Counter[str] = Counter()
        self._lock = threading.Lock()
        self._line_is_open = False  # An editor may save the file with no final newline.

    @property
    def _identity(self) -> str:
        return f"{super()._identity} {self._source}"

    async def __call__(self, request: Request) -> Message:
        request = take_over(request)
        templates = current_templates()
        key = Comparison(templates).key(request)
        with self._lock:
            sections = self._index(templates)
            calls = [call for section in sections for call in section.find(request, key)]
            for older in () if calls else self._older_forms(request, templates):
                older_key = Comparison(templates).key(older)
                if calls := [call for each in sections for call in each.find(older, older_key)]:
                    break
            # Equal requests, such as a vote's, get their own replies in turn.
            turn = self._played[key]
            self._played[key] += 1
        if self._model and turn >= len(calls):
            return await self._record(self._model, request)
        if not calls:
            raise ModelError(self._explain_miss(request, key, sections))
        call = calls[turn % len(calls)]
        if call.reply is None:
            raise ContextOverflow(f"the prompt is too long for {self.name}", call.context)
        used = Usage(input_tokens=call.input_tokens, output_tokens=call.output_tokens)
        playback = FakeModel([call.reply.model_copy(update={"usage": used})], name=self.name)
        return await playback(request.model_copy(update={"max_tokens": call.output_tokens or 1}))

    def _older_forms(self, request: Request, templates: Templates) -> list[Request]:
        """The request as earlier releases may have put it together."""
        own = f"{templates['agents.SKILLS']} {templates['agents.ANY_WORKER']}"
        forms = [*self._listings.versions_of(request, own)] or [
            unchecked(request, templates["agents.INPUT"])
        ]
        if self._released:
            forms += [self._released.request(each, templates) for each in forms]
        return forms

    def _index(self, templates: Templates) -> list[_Section]:
        """The keys depend on today's templates, which a program may replace at any time."""
        if self._indexed[0] != templates:
            sections = [_Section(calls, old, templates) for old, calls in self._calls if calls]
            self._indexed = (templates, sections)
        return self._indexed[1]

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
                input_tokens=sum(meter.usage.input_tokens for meter in meters if meter.usage),
                output_tokens=sum(meter.usage.output_tokens for meter in meters if meter.usage),
            )
        )
        return reply

    def _append(self, line: Data) -> None:
        text = line.model_dump_json(exclude_defaults=True) + "\n"
        templates = current_templates() if isinstance(line, _Call) else None
        try:
            create_private(self._path)
            with self._lock, self._path.open("a", encoding="utf-8") as file:
                if templates is not None and templates != self._last_templates:
                    text = self._prompts_line(templates) + text
                file.write("\n" + text if self._line_is_open else text)
                self._line_is_open, self._last_templates = False, templates
        except OSError as error:
            raise ModelError(f"cannot write the recording {self._path}: {error.strerror}") from None

    def _prompts_line(self, templates: Templates) -> str:
        """Nothing if the file is up to date, which another `Recorded` may have seen to."""
        line = _Prompts(prompts=templates).model_dump_json()
        lines = self._path.read_text(encoding="utf-8", errors="replace").split("\n")
        last = next((each for each in reversed(lines) if each.startswith('{"prompts"')), None)
        return "" if last == line else f"{line}\n"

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
        if not 1 <= version <= VERSION:
            raise ModelError(f"{self._path} is a version {version} recording; upgrade dagflow")
        oldest = prompts_of_version_1() if version == 1 else {}
        self._calls = [(oldest, [])]
        for number, line in lines[1:]:
            try:
                entry = _LINE.validate_json(line)
            except ValidationError:
                raise ModelError(f"line {number} of {self._path} is damaged; delete it") from None
            if isinstance(entry, _Call):
                self._calls[-1][1].append(entry)
            else:
                self._calls.append((entry.prompts, []))
        self._listings = OldListings(call.request for _, calls in self._calls for call in calls)
        if version == 1 and (calls := self._calls[0][1]):
            self._released = released = Released(call.request for call in calls)
            calls[:] = [c.model_copy(update={"reply": released.reply(c.reply)}) for c in calls]
        return name

    def _explain_miss(self, request: Request, exact_key: str, sections: list[_Section]) -> str:
        miss = f"{self._path} has no reply to this request; record it with Recorded(path, model)"
        pairs = []
        for section in sections:
            if section.comparison.is_reworded(request):  # Show only what the user changed.
                asked = section.comparison.key(request)
                pairs += [(key, asked) for key in section.calls]
            else:
                pairs += [(key, exact_key) for alike in section.calls.values() for key in alike]
        if not pairs:
            return miss
        nearest = min(pairs, key=lambda pair: len(_word_pairs(pair[0]) ^ _word_pairs(pair[1])))
        before, after = map(_lines, nearest)
        diff = difflib.unified_diff(before, after, "recorded", "asked", n=1, lineterm="")
        return "\n".join([f"{miss}. It differs from the nearest one:", *list(diff)[:40]])


def _word_pairs(key: str) -> set[tuple[str, str]]:
    return set(pairwise(key.replace("\\n", " ").split(" ")))


def _lines(key: str) -> list[str]:
    text = json.dumps(json.loads(key), ensure_ascii=False, indent=1)
    return text.replace("\\n", "\n").split("\n")
