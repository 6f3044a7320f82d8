"""Whose code a module is: the user's, which counts line by line, or a package's, by its version."""

from __future__ import annotations

import functools
import os
import sys
import sysconfig
from collections.abc import Mapping
from typing import Any

_STANDARD_LIBRARY = os.path.dirname(sysconfig.__file__).removesuffix("sysconfig")


def package_of(namespace: Mapping[str, Any]) -> str | None:
    """The installed package that a module's globals belong to. None for the user's own code."""
    name, file = namespace.get("__name__"), namespace.get("__file__")
    if not isinstance(name, str):
        return None
    return installed_as(name, file if isinstance(file, str) else None)


@functools.lru_cache(maxsize=8192)
def installed_as(module: str, file: str | None) -> str | None:
    package = module.partition(".")[0]
    if package == "dagflow":
        return package
    if file is None:  # Built in, or a notebook's.
        is_part = "." in module and package_of(vars(sys.modules.get(package, sys)))
        return package if package in sys.stdlib_module_names or is_part else None
    is_installed = not {"site-packages", "dist-packages"}.isdisjoint(file.split(os.sep))
    return package if is_installed or file.startswith(_STANDARD_LIBRARY) else None


@functools.cache
def with_version(package: str) -> str:
    if package == "dagflow" or package in sys.stdlib_module_names:
        return package
    from importlib import metadata

    try:
        return f"{package} {metadata.version(package)}"
    except metadata.PackageNotFoundError:  # Its distribution has another name.
        return " ".join([package, *map(metadata.version, _distributions().get(package, ()))])


@functools.cache
def _distributions() -> Mapping[str, list[str]]:
    from importlib import metadata

    return metadata.packages_distributions()
