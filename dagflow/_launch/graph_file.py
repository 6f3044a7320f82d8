"""Loads a graph from a user's Python file."""

from __future__ import annotations

import functools
import importlib.util
import inspect
import os
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.machinery import PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from dagflow._engine.settings import MakeDeps, check_make_deps
from dagflow._errors import GraphError
from dagflow._graph import Node, Task
from dagflow._graph.tasks import sink_of
from dagflow._launch.parameters import checked
from dagflow._system import read_signature

if TYPE_CHECKING:
    from dagflow._launch.crew import Choices

_PREFIX = "dagflow_file_"
_loaded: set[str] = set()
OPERATORS = ("model", "docs")  # Parameters that are the operator's to set, never a client's.


def split(reference: str, default: str = "graph") -> tuple[Path, str]:
    """`FILE.py[:NAME]` as an absolute path and a name."""
    file, _, name = reference.rpartition(":")
    if not (file and name.isidentifier()):
        file, name = reference, default
    return Path(os.path.expanduser(file)).resolve(), name


def absolute(reference: str, default: str = "graph") -> str:
    return "{}:{}".format(*split(reference, default))


@contextmanager
def _blamed_on(path: Path) -> Iterator[None]:
    """Turns an error in the user's file into one line that says where it is."""
    try:
        yield
    except Exception as error:
        frames = traceback.walk_tb(error.__traceback__)
        lines = [line for frame, line in frames if frame.f_code.co_filename == str(path)]
        place = f"{path}, line {lines[-1]}" if lines else path
        raise GraphError(f"{place}: {type(error).__name__}: {error}") from error


def _module_name(path: Path) -> str:
    """Its own if that is free, so that a child process can import it."""
    if _PREFIX + path.stem in sys.modules or path.stem in sys.stdlib_module_names:
        return _PREFIX + path.stem
    if path.stem in sys.modules:
        return path.stem if path.stem in _loaded else _PREFIX + path.stem
    elsewhere = [folder for folder in sys.path if Path(folder).resolve() != path.parent]
    if not path.stem.isidentifier() or PathFinder.find_spec(path.stem, elsewhere):
        return _PREFIX + path.stem
    _loaded.add(path.stem)
    return path.stem


def load_module(path: Path) -> ModuleType:
    """Runs the file as `python FILE` would, but not under the name `__main__`."""
    if path.suffix.lower() != ".py" or not os.path.isfile(path):
        raise GraphError(f"{path} is not a Python file; name one as FILE.py or FILE.py:NAME")
    if str(path.parent) not in sys.path:
        sys.path.insert(0, str(path.parent))
    loader = SourceFileLoader(_module_name(path), str(path))  # Also for `.PY`.
    # Types and tasks are found by their module's name, so a second file would hide the first.
    if (other := getattr(sys.modules.get(loader.name), "__file__", str(path))) != str(path):
        raise GraphError(f"{other} and {path} have the same module name; rename one")
    spec = importlib.util.spec_from_file_location(loader.name, path, loader=loader)
    assert spec is not None
    module = sys.modules[loader.name] = importlib.util.module_from_spec(spec)
    with _blamed_on(path):
        loader.exec_module(module)
    return module


def load_graph(
    reference: str, crew: Choices, *, offline: bool = False, module: ModuleType | None = None
) -> Any:
    """A node, a task, or a function that wires one. A function gets `model` and `docs` here."""
    path, name = split(reference)
    found = _defined(module or load_module(path), name)
    if not inspect.isfunction(found):
        return found
    signature = read_signature(found)
    takes = signature.parameters
    supplied: dict[str, Any] = {"docs": crew.docs} if crew.docs and "docs" in takes else {}
    if "model" in takes and (crew.models or takes["model"].default is signature.empty):
        supplied["model"] = crew.model(offline=offline)

    def wire(**input: Any) -> Any:
        with _blamed_on(path):
            return found(**input, **supplied)

    rest = [parameter for name, parameter in takes.items() if name not in OPERATORS]
    wire.__signature__ = signature.replace(parameters=rest)  # type: ignore[attr-defined]
    wire.__wrapped__ = found  # type: ignore[attr-defined]
    wire.hidden = takes.keys() & OPERATORS  # type: ignore[attr-defined]
    return wire


def refuse_operators(graph: Callable[..., Any], input: dict[str, Any]) -> None:
    """A `**kwargs` would let in even those that `load_graph` has left out of the signature."""
    optional = (p for p in read_signature(graph).parameters.values() if p.default is not p.empty)
    takes = {*getattr(graph, "hidden", ()), *(p.name for p in optional)}
    for name in OPERATORS:
        if name in takes and name in input:
            raise GraphError(f"the graph's {name!r} is the operator's to set; leave it out")


def load_deps(reference: str | None) -> MakeDeps | None:
    """Call it after any graphs are loaded, so that a file that holds both runs only once."""
    if reference is None:
        return None
    make: MakeDeps = load_named(reference, "deps")
    check_make_deps(make)
    return make


def load_named(reference: str, default: str) -> Any:
    """What `FILE.py[:NAME]` names. A file that has been loaded does not run again."""
    path, name = split(reference, default)
    files = (sys.modules.get(prefix + path.stem) for prefix in (_PREFIX, ""))
    loaded = (module for module in files if getattr(module, "__file__", None) == str(path))
    return _defined(next(loaded, None) or load_module(path), name)


def _defined(module: ModuleType, name: str) -> Any:
    if not hasattr(module, name):
        raise GraphError(
            f"{module.__file__} defines no {name!r}; define it, or name another as FILE.py:NAME"
        )
    return getattr(module, name)


def name_of(reference: str) -> str:
    """A graph goes by its NAME or, if that is the default, by its file's."""
    path, name = split(reference)
    return path.stem if name == "graph" else name


def load_graphs(references: list[str], crew: Choices, *, offline: bool = False) -> dict[str, Any]:
    graphs, load_once = {}, functools.cache(load_module)
    for reference in references:
        path, name = split(reference)[0], name_of(reference)
        if name in graphs:
            raise GraphError(f"two graphs are called {name!r}; rename one")
        graphs[name] = load_graph(reference, crew, offline=offline, module=load_once(path))
    return graphs


def rehearse(found: Any) -> Any:
    """Call a graph's function once, so that the agents and tasks that it makes exist."""
    if not inspect.isfunction(found):
        return found
    takes = read_signature(found).parameters.values()
    required = [p.name for p in takes if p.default is p.empty and p.kind < p.VAR_POSITIONAL]
    return found(**dict.fromkeys(required, "a goal")) if set(required) <= {"goal"} else found


def instantiate(
    found: Any, goal: str | None, input: dict[str, Any], *, is_checked: bool = True
) -> Node[Any]:
    """A task takes the goal as its first argument, and a function as `goal`.

    A run that an earlier release took unchecked must get the same arguments again.
    """
    if private := [name for name in input if name.startswith("_")]:
        raise GraphError(f"the graph takes no {private[0]!r}")
    if is_checked:
        goal, input = checked(found, goal, input)
    if isinstance(found, Task):
        return found(*([] if goal is None else [goal]), **input)
    input = input if goal is None else {**input, "goal": goal}
    if not callable(found):
        if input:
            raise GraphError(f"the graph takes no {min(input)!r}; leave it out")
        return sink_of(found)
    try:
        read_signature(found).bind(**input)
    except TypeError as error:
        raise GraphError(f"the graph cannot be built from that input: {error}") from None
    return sink_of(found(**input))
