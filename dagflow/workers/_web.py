"""A SearXNG search service, and a page fetcher that keeps to public addresses.

The fetcher resolves a name once, checks each address, and connects to the address itself. So a
name that resolves differently the second time changes nothing. Each redirect starts over.
"""

from __future__ import annotations

import json
import socket
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

import anyio

from dagflow._errors import GraphError
from dagflow._prompting.text import clip
from dagflow._system import client_options
from dagflow.workers._documents import Found, Passage, Unreadable, pages_of, part_of, storable

if TYPE_CHECKING:
    import httpx2

MAX_BYTES = 5_000_000
MAX_SECONDS = 20.0
_REDIRECTS = 5
_HITS = 5
_QUERY = 300
# SearXNG's limiter turns away a request that names no language, so this names them all.
_HEADERS = {"User-Agent": "dagflow", "Accept-Encoding": "gzip", "Accept-Language": "*"}
_SETTINGS = {403: "add json to search.formats", 429: "set server.limiter to false"}
_KINDS = {"text/html": "html", "application/xhtml+xml": "html", "application/pdf": "pdf"}
_NAT64 = ip_network("64:ff9b::/96")


def is_public(address: IPv4Address | IPv6Address) -> bool:
    if isinstance(address, IPv6Address):
        inner = address.ipv4_mapped or address.sixtofour
        if address in _NAT64:
            inner = IPv4Address(address.packed[-4:])
        if inner is not None:
            return is_public(inner)
        if address.is_site_local:
            return False
    return address.is_global and not (address.is_multicast or address.is_reserved)


class Web:
    def __init__(self, service: str, allow_networks: Iterable[str]) -> None:
        networks = [allow_networks] if isinstance(allow_networks, str) else allow_networks
        try:
            self._allowed = [ip_network(network, strict=False) for network in networks]
        except ValueError as error:
            raise GraphError(f"allow_networks takes ranges like 10.0.0.0/8: {error}") from None
        try:
            url = urlsplit(service.strip())
            if url.scheme not in ("http", "https") or not url.hostname or url.port == 0:
                raise ValueError
        except ValueError:
            raise GraphError("the search service needs a URL like http://localhost:8888") from None
        path = url.path.rstrip("/").removesuffix("/search") + "/search"
        self._service = url._replace(path=path).geturl()
        self.name = f"the search service at {url.netloc.rpartition('@')[2]}"

    async def search(self, query: str) -> Found:
        import httpx2

        with _bounded(self.name):
            url = httpx2.URL(self._service).copy_merge_params(
                {"q": query[:_QUERY], "format": "json"}
            )
            client = httpx2.AsyncClient(
                headers=_HEADERS,
                timeout=None,
                follow_redirects=True,
                **client_options(self._service),
            )
            async with client, client.stream("GET", url) as response:
                if fix := _SETTINGS.get(response.status_code):
                    raise Unreadable(f"it answered {response.status_code}; {fix} in its settings")
                body = await _body(response)
            try:
                answer = json.loads(body)
                passages = [*map(_passage, [h for h in answer["results"] if h.get("url")][:_HITS])]
                failed = answer.get("unresponsive_engines") or ()
                engines = storable(clip(", ".join(f"{each[0]} ({each[1]})" for each in failed)))
            except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
                raise Unreadable("its answer is not SearXNG's JSON") from None
            if engines and not passages:
                raise Unreadable(f"it found nothing, and these engines failed: {engines}")
        notes = [f"Some search engines failed: {engines}"] if engines else []
        return Found(passages=passages, notes=notes)

    async def read(self, source: str, part: int) -> Found:
        with _bounded(clip(source)):
            response, body = await self._fetch(source)
            media = response.headers.get("content-type", "").partition(";")[0].strip().lower()
            kind = _KINDS.get(media, "text")
            if kind == "text" and not media.startswith(("text/", "application/json")):
                raise Unreadable(f"it is {media or 'of no stated type'}, not text, HTML or PDF")
            pages = await anyio.to_thread.run_sync(
                pages_of, body, kind, response.charset_encoding, abandon_on_cancel=True
            )
        return part_of(source, "\n\n".join(pages), part)

    async def _fetch(self, source: str) -> tuple[httpx2.Response, bytes]:
        import httpx2

        url = httpx2.URL(source)
        for _ in range(_REDIRECTS + 1):
            *spare, last = await self._addresses(url)
            for address in spare:
                try:
                    response, body = await _get(url, address)
                    break
                except (httpx2.ConnectError, httpx2.ConnectTimeout):
                    continue
            else:
                response, body = await _get(url, last)
            if not response.has_redirect_location:
                return response, body
            url = url.join(response.headers["location"])
        raise Unreadable(f"it redirects more than {_REDIRECTS} times")

    async def _addresses(self, url: httpx2.URL) -> list[str]:
        if url.scheme not in ("http", "https") or not url.host:
            raise Unreadable("only http and https pages can be read")
        found = await anyio.getaddrinfo(url.raw_host.decode(), None, type=socket.SOCK_STREAM)
        addresses = list(dict.fromkeys(str(entry[4][0]) for entry in found))
        for address in map(ip_address, addresses):
            if not (is_public(address) or any(address in network for network in self._allowed)):
                raise Unreadable(f"{address} is a private address, and is not in allow_networks")
        return addresses


async def _get(url: httpx2.URL, address: str) -> tuple[httpx2.Response, bytes]:
    import httpx2

    # The environment's certificates apply, but not its proxy or passwords.
    transport, timeout = httpx2.AsyncHTTPTransport(), httpx2.Timeout(None, connect=5)
    client = httpx2.AsyncClient(transport=transport, trust_env=False, timeout=timeout)
    request = client.stream(
        "GET",
        url.copy_with(host=address),
        headers=_HEADERS | {"Host": url.netloc.decode()},
        extensions={"sni_hostname": url.raw_host.decode()},
    )
    async with client, request as response:
        return response, b"" if response.has_redirect_location else await _body(response)


async def _body(response: httpx2.Response) -> bytes:
    if not response.is_success:
        raise Unreadable(f"it answered {response.status_code}")
    body = bytearray()
    async for chunk in response.aiter_bytes():
        body += chunk
        if len(body) > MAX_BYTES:
            raise Unreadable(f"it is larger than {MAX_BYTES // 10**6} MB")
    return bytes(body)


@contextmanager
def _bounded(what: str) -> Iterator[None]:
    import httpx2

    try:
        with anyio.fail_after(MAX_SECONDS):
            yield
    except TimeoutError:
        raise Unreadable(f"{what}: it took more than {MAX_SECONDS:g} seconds") from None
    except (Unreadable, httpx2.HTTPError, httpx2.InvalidURL, OSError, UnicodeError) as error:
        raise Unreadable(f"{what}: {str(error) or type(error).__name__}") from None


def _passage(hit: dict[str, str]) -> Passage:
    text = f"{hit.get('title') or ''}\n{hit.get('content') or ''}".strip()
    return Passage(source=storable(hit["url"]), text=storable(clip(text, 600)))
