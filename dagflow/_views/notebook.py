"""A run in a notebook: a live widget, and a still picture for when the notebook is saved."""

from __future__ import annotations

import base64
import html
import warnings
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from dagflow._extras import install_command
from dagflow._history.records import Snapshot, snapshot_of
from dagflow._views.still import mimebundle
from dagflow._views.watch import Watch

if TYPE_CHECKING:
    from dagflow._runs.run import Run


def live(run: Run[Any]) -> dict[str, Any]:
    """One mime bundle: the picture of this moment and, if anywidget is there, the widget."""
    bundle = mimebundle(snapshot_of(run))
    if find_spec("anywidget") is None:
        return bundle
    from dagflow._views.widget import RunWidget

    return {**RunWidget(Watch(run)).bundle(), **bundle}


def display_live(run: Run[Any]) -> None:
    """Show `run` in IPython, keeping the still picture current.

    The picture is an output of its own, which the widget hides. In one bundle with the widget, a
    reopened notebook would prefer the widget, whose kernel is gone, and show nothing.
    """
    from IPython.display import DisplayHandle

    handle: Any = DisplayHandle()  # type: ignore[no-untyped-call]
    css_class = f"dagflow-still-{handle.display_id}"
    watch = Watch(run)
    if find_spec("anywidget") is not None:
        from IPython.display import display

        from dagflow._views.widget import RunWidget

        display(RunWidget(watch, css_class).bundle(), raw=True)  # type: ignore[no-untyped-call]
    else:
        warnings.warn(
            f"a live view needs the 'notebook' extra; run: {install_command('notebook')}",
            stacklevel=1,
        )
    handle.display(_still(watch.first, css_class), raw=True)
    watch.start(lambda now: handle.update(_still(now, css_class), raw=True), every=5)


def _still(snapshot: Snapshot, css_class: str) -> dict[str, str]:
    bundle = mimebundle(snapshot)
    source = base64.b64encode(bundle["image/svg+xml"].encode()).decode()
    image = (
        f'<img class="{css_class}" style="max-width:100%" alt="{html.escape(bundle["text/plain"])}"'
        f' src="data:image/svg+xml;base64,{source}">'
    )
    return {**bundle, "text/html": image}
