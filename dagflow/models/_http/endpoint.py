"""A server: its address, with the secret parts set aside, and what is known of it."""

from __future__ import annotations

import threading
from base64 import b64encode
from urllib.parse import quote, unquote, unquote_plus, urlsplit
from weakref import WeakValueDictionary

from dagflow.models._errors import ModelError
from dagflow.models._http.dialect import Lesson
from dagflow.models._limits import Limiter, Throttle

_SHORTEST_SECRET = 6  # Anything shorter is a placeholder, and would match inside words.


class Address:
    """`url` is safe to show. A secret may be in the user, the password, the query or the key."""

    def __init__(self, base_url: str, key: str = "") -> None:
        try:
            parts = urlsplit(base_url.strip())
            valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            valid = False
        if not valid or not base_url.strip().isprintable():
            raise ModelError(
                "the base URL must look like http://localhost:11434/v1 or https://host/v1"
            )
        if not (key.isascii() and key.isprintable()):
            raise ModelError("the API key holds a character that no key has; copy it again")
        login, _, place = parts.netloc.rpartition("@")
        user, _, password = map(unquote, login.partition(":"))
        self.url = f"{parts.scheme}://{place}{parts.path.rstrip('/')}"
        self.host = parts.hostname or ""
        self.key = key
        self.login = (user, password) if login else None
        self.query = quote(parts.query, safe="%/:=&?~+!$,;'@()*[]")

        pairs = [*parts.query.split("&"), *self.query.split("&")]
        values = [pair.partition("=")[2] for pair in pairs]
        secrets = {key, login, *login.split(":", 1), *pairs, *values}
        secrets |= {form(secret) for secret in secrets for form in (unquote, unquote_plus)}
        if login:
            secrets.add(b64encode(f"{user}:{password}".encode()).decode())
        long_enough = (secret for secret in secrets if len(secret) >= _SHORTEST_SECRET)
        self._secrets = sorted(long_enough, key=len, reverse=True)

    def redact(self, text: str) -> str:
        """Servers quote the key, the login and the URL that they refuse."""
        for secret in self._secrets:
            text = text.replace(secret, "[key]")
        return text


def without_secrets(url: str) -> str:
    """A key may hide in a URL's user, password or query. A malformed URL shows nothing."""
    try:
        parts = urlsplit(url)
    except ValueError:
        return ""
    return parts._replace(netloc=parts.netloc.rpartition("@")[2], query="", fragment="").geturl()


_lock = threading.Lock()
_endpoints: WeakValueDictionary[str, Endpoint] = WeakValueDictionary()


class Endpoint:
    """One base URL: its limits, and the pace and habits learnt for each model on it."""

    def __init__(self) -> None:
        self.limiter = Limiter()
        self.lessons: dict[str, Lesson] = {}
        self._throttles: dict[str, Throttle] = {}

    @staticmethod
    def at(url: str) -> Endpoint:
        with _lock:
            return _endpoints.setdefault(url, Endpoint())

    def throttle(self, model: str) -> Throttle:
        """Providers give each model a quota of its own."""
        return self._throttles.setdefault(model, Throttle(model))
