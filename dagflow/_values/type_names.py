"""Names for types that are the same in every process and in every release.

A user's type goes by its module, and a file is the same module whether it was run as a script,
imported, or given to `--graph`. A library type goes by its public name, or else by its class name
alone, so that the library's private modules can move. Releases that wrote the private module are
still understood, because it is ignored if the type is no longer there.
"""

from __future__ import annotations

import functools
import importlib
import sys
from pathlib import Path

# The only modules that a stored name can cause to be imported.
_PUBLIC = ("dagflow", "dagflow.models", "dagflow.patterns", "dagflow.workers")


def short_name(module: str) -> str:
    if module == "__main__":
        return Path(getattr(sys.modules[module], "__file__", module)).stem
    return module.rpartition(".")[2].removeprefix("dagflow_file_")


def is_library(module: str) -> bool:
    return module.partition(".")[0] == "dagflow"


def type_name(kind: type) -> str:
    module = kind.__module__
    if is_library(module):
        return _library_name(kind)
    own = module == "__main__" or module.startswith("dagflow_file_")
    return f"{short_name(module) if own else module}:{kind.__qualname__}"


@functools.cache
def _library_name(kind: type) -> str:
    path = kind.__qualname__
    for package in _PUBLIC:
        if getattr(sys.modules.get(package), path, None) is kind:
            return f"{package}:{path}"
    return f"dagflow:{path}" if _library_type(path) is kind else f"{kind.__module__}:{path}"


def find_type(name: str) -> type | None:
    module, _, path = name.partition(":")
    if module in _PUBLIC:
        getattr(importlib.import_module(module), path, None)  # Some names load on first use.
    if kind := _type_in(module, path):
        return kind
    if is_library(module):
        return _library_type(path)
    others = _aliases(module, len(sys.modules))
    return next(filter(None, (_type_in(other, path) for other in others)), None)


def _library_type(path: str) -> type | None:
    """The library's one class of this name."""
    found = (_type_in(module, path) for module in _library_modules(len(sys.modules)))
    kinds = {kind for kind in found if kind and is_library(kind.__module__)}
    return kinds.pop() if len(kinds) == 1 else None


@functools.lru_cache(maxsize=1)
def _library_modules(_modules_loaded: int) -> list[str]:
    return list(filter(is_library, list(sys.modules)))


@functools.lru_cache(maxsize=256)
def _aliases(module: str, _modules_loaded: int) -> list[str]:
    return [other for other in list(sys.modules) if short_name(other) == short_name(module)]


def _type_in(module: str, path: str) -> type | None:
    found: object = sys.modules.get(module)
    for part in path.split("."):
        found = getattr(found, "__dict__", {}).get(part)
    return found if isinstance(found, type) else None
