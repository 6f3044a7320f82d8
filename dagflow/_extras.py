"""Imports of optional packages."""

import importlib
from types import ModuleType

from dagflow._errors import MissingExtra


def require(module: str, extra: str) -> ModuleType:
    """Import `module`, or say how to install the extra that brings it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise MissingExtra(
            f"this needs the {extra!r} extra ({error.name} is missing); "
            f'in a clone of dagflow, run: pip install ".[{extra}]"'
        ) from error
