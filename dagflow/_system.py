"""What depends on the user's machine: its shell, its proxy and its Python."""

import inspect
import ipaddress
import os
import re
import shlex
import sys
from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit

IS_WINDOWS = os.name == "nt"


def shell_line(*words: str) -> str:
    """A command to paste. On Windows, double quotes are what cmd and PowerShell both read."""
    if not IS_WINDOWS:
        return shlex.join(words)
    return " ".join(
        word if re.fullmatch(r"[\w+=:./\\-]+", word) else '"' + word.replace('"', '""') + '"'
        for word in words
    )


def is_loopback(url: str) -> bool:
    host = (urlsplit(url).hostname or "").rstrip(".")
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return f".{host}".endswith(".localhost")
    address = getattr(address, "ipv4_mapped", None) or address
    return address.is_loopback or address.is_unspecified  # Servers print 0.0.0.0 as their address.


def client_options(url: str, tls: Any = None) -> dict[str, Any]:
    """For an HTTP client. Left alone, it sends even loopback requests to the system's proxy."""
    import httpx2

    # The environment's certificates apply either way.
    return {"trust_env": not is_loopback(url), "verify": tls or httpx2.create_ssl_context()}


def read_signature(fn: Callable[..., Any], **options: Any) -> inspect.Signature:
    """From Python 3.14, annotations are evaluated here, and may name what was never imported."""
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        options["annotation_format"] = Format.FORWARDREF
    return inspect.signature(fn, **options)
