"""The live view, carried by anywidget. `static/widget.js` is the other end."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING, Any

import anywidget
import traitlets

from dagflow._errors import DagflowError
from dagflow._history.records import Snapshot
from dagflow._values.plain import read_json
from dagflow._views.details import details
from dagflow._views.page import asset, script, state
from dagflow._views.text import printable

if TYPE_CHECKING:
    from dagflow._views.notebook import Watch


class RunWidget(anywidget.AnyWidget):
    _esm = script(asset("widget.js"))
    _css = asset("view.css")
    picture = traitlets.Dict().tag(sync=True)
    still = traitlets.Unicode().tag(sync=True)  # The CSS class of the picture that this replaces.

    def __init__(self, watch: Watch, still: str = "") -> None:
        self._run = watch.run
        self._depth: int | None = None
        self._stop = threading.Event()
        super().__init__(picture=state(watch.first), still=still)
        self.on_msg(self._answer)
        self._stop = watch.start(self._draw, every=0.25)

    def bundle(self) -> dict[str, Any]:
        data, _ = self._repr_mimebundle_() or ({}, {})
        return {**data, "text/plain": ""}

    def close(self) -> None:
        self._stop.set()
        super().close()

    def _draw(self, snapshot: Snapshot) -> None:
        self.picture = state(snapshot, self._depth)

    def _answer(self, _: object, request: dict[str, Any], buffers: object) -> None:
        try:
            reply = {"result": self._perform(request)}
        except DagflowError as error:
            reply = {"error": printable(str(error))}
        self.send({"id": request["id"], **reply})

    def _perform(self, request: dict[str, Any]) -> Any:
        match request:
            case {"action": "details", "node": str(node)}:
                return details(self._run._snapshot(), node)
            case {"action": "approve", "node": str(node)}:
                self._run.approve(node, **_edit_in(request))
                return self._go_on()
            case {"action": "reject", "node": str(node), "reason": str(reason)}:
                self._run.reject(node, reason)
                return self._go_on()
            case {"action": "steer", "text": str(text), "team": str(team)}:
                self._run.steer(text, team=team)
                return self._go_on()
            case {"action": "cancel"}:
                self._run.cancel()
            case {"action": "unfold", "depth": int() | None as depth}:
                self._depth = depth
                self._draw(self._run._snapshot())
            case _:
                raise DagflowError(f"the view cannot do {request.get('action')!r}")
        return None

    def _go_on(self) -> str | None:
        try:
            self._run.start()
        except DagflowError:  # It was loaded, so its graph is not here.
            return "Your answer is recorded. The run goes on when its own program resumes it."
        return None


def _edit_in(request: dict[str, Any]) -> dict[str, Any]:
    if "json" in request:
        return {"value": read_json(request["json"])}
    return {"value": request["value"]} if "value" in request else {}
