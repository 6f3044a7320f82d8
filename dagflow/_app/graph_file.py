"""Loads a graph from a user's Python file."""

from __future__ import annotations

import importlib.util
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

from dagflow._errors import GraphError


def split(reference: str) -> tuple[Path, str]:
    """`FILE.py[:NAME]` as an absolute path and a name."""
    file, _, name = reference.rpartition(":")
    if not (file and name.isidentifier()):
        file, name = reference, "graph"
    return Path(file).expanduser().resolve(), name


def absolute(reference: str) -> str:
    return "{}:{}".format(*split(reference))


@contextmanager
def blamed_on(reference: str) -> Iterator[None]:
    """Turns an error in the user's file into one line that says where it is."""
    path = split(reference)[0]
    try:
        yield
    except Exception as error:
        frames = traceback.walk_tb(error.__traceback__)
        lines = [line for frame, line in frames if frame.f_code.co_filename == str(path)]
        place = f"{path}, line {lines[-1]}" if lines else path
        raise GraphError(f"{place}: {type(error).__name__}: {error}") from error


def load_module(path: Path) -> ModuleType:
    """Runs the file as `python FILE` would, but not under the name `__main__`."""
    spec = importlib.util.spec_from_file_location(f"dagflow_file_{path.stem}", path)
    if not path.is_file() or spec is None or spec.loader is None:
        raise GraphError(f"{path} is not a Python file; name one as FILE.py or FILE.py:NAME")
    if str(path.parent) not in sys.path:
        sys.path.insert(0, str(path.parent))
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    with blamed_on(str(path)):
        spec.loader.exec_module(module)
    return module


def load_graph(reference: str) -> Any:
    path, name = split(reference)
    module = load_module(path)
    if not hasattr(module, name):
        raise GraphError(f"{path} defines no {name!r}; define it, or name another as FILE.py:NAME")
    return getattr(module, name)
