"""Imports of optional packages."""

import importlib
import shlex
import sys
from types import ModuleType

from dagflow._errors import MissingExtra
from dagflow._system import shell_line


def require(module: str, extra: str) -> ModuleType:
    """Import `module`, or say how to install the extra that brings it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise MissingExtra(
            f"this needs the {extra!r} extra ({error.name} is missing); "
            f"run: {install_command(extra)}"
        ) from error


def install_command(extra: str) -> str:
    """Installs the extra's packages for this Python, wherever dagflow came from.

    It never names `dagflow[extra]`: on PyPI, that name is another project's.
    """
    from importlib import metadata

    try:
        installed = metadata.distribution("dagflow")
    except metadata.PackageNotFoundError:  # A clone on the path.
        return f'pip install ".[{extra}]"'
    parts = (requirement.partition(";") for requirement in installed.requires or ())
    packages = [name.strip() for name, _, marker in parts if extra in shlex.split(marker)]
    if (installed.read_text("INSTALLER") or "").strip() == "uv":  # Its environments have no pip.
        words = ["uv", "pip", "install", *packages, "--python", sys.executable]
    else:
        words = [sys.executable, "-m", "pip", "install", *packages]
    return shell_line(*words)
