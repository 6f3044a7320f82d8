"""Tells a client that its run has ended or paused. The signature follows Standard Webhooks."""

from __future__ import annotations

import base64
import hmac
import json
import time
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import anyio
import httpx2

from dagflow._errors import GraphError
from dagflow.cluster._remote import shared_tls

_TIMEOUT = 10


class Callbacks:
    def __init__(self, hosts: Iterable[str], token: str) -> None:
        self._hosts = {host.lower() for host in ([hosts] if isinstance(hosts, str) else hosts)}
        self._key = token.encode()
        if token.startswith("whsec_"):  # The standard's libraries decode a secret of this form.
            with suppress(ValueError):
                self._key = base64.b64decode(token.removeprefix("whsec_") + "==") or self._key

    def check(self, url: str) -> httpx2.URL:
        # The sender's own parser, so that what is checked is what is called.
        try:
            target = httpx2.URL(url)
        except (httpx2.InvalidURL, ValueError) as error:
            raise GraphError(f"the callback is not a URL: {error}") from None
        if target.scheme not in ("http", "https") or target.userinfo:
            raise GraphError("a callback is an http or https URL, with no user or password")
        port = target.port or {"http": 80, "https": 443}[target.scheme]
        if not self._hosts & {target.host, f"{target.host}:{port}"}:
            raise GraphError(
                f"callbacks to {target.host}:{port} are not allowed; "
                "the operator allows a host with --callback-host"
            )
        return target

    async def send(self, url: str, id: str, data: dict[str, Any]) -> bool:
        """One try. Gives whether the receiver took it."""
        target, body = self.check(url), json.dumps(data).encode()
        now = str(int(time.time()))
        signature = hmac.digest(self._key, f"{id}.{now}.".encode() + body, "sha256")
        headers = {
            "content-type": "application/json",
            "webhook-id": id,
            "webhook-timestamp": now,
            "webhook-signature": f"v1,{base64.b64encode(signature).decode()}",
        }
        try:
            with anyio.fail_after(_TIMEOUT):
                async with (
                    httpx2.AsyncClient(follow_redirects=False, verify=shared_tls()) as client,
                    client.stream("POST", target, content=body, headers=headers) as reply,
                ):
                    return reply.is_success
        except (httpx2.HTTPError, TimeoutError):
            return False
