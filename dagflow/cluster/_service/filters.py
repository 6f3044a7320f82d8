"""The query of `GET /runs`. What it cannot read is refused, as ignoring it would list too much."""

from __future__ import annotations

from typing import Annotated

from fastapi import Depends, Query, Request
from pydantic import AwareDatetime

from dagflow._errors import GraphError
from dagflow._journal.store import Filter
from dagflow._runs.finding import filter_of

_ONCE = ("since", "until", "before", "limit")
_TIME = "As 2030-01-31T09:00:00Z, or in seconds since the epoch."


async def _wanted(
    request: Request,
    status: Annotated[list[str] | None, Query(description="Any of these.")] = None,
    tag: Annotated[list[str] | None, Query(description="NAME=VALUE. All of these.")] = None,
    since: Annotated[AwareDatetime | None, Query(description=_TIME)] = None,
    until: Annotated[AwareDatetime | None, Query(description=_TIME)] = None,
    before: Annotated[str | None, Query(description="The last id of the previous page.")] = None,
) -> Filter:
    for name in request.query_params:
        if name not in ("status", "tag", "_", *_ONCE):  # A script adds `_` to get past caches.
            raise GraphError(
                f"there is no filter {name[:40]!r}; use status, tag, {', '.join(_ONCE)}"
            )
        if name in _ONCE and len(request.query_params.getlist(name)) > 1:
            raise GraphError(f"give {name} once")
    tags: dict[str, str] = {}
    for name, equals, value in (pair.partition("=") for pair in tag or ()):
        if not equals or tags.setdefault(name, value) != value:
            raise GraphError("give each tag once, with its value, as in tag=customer=42")
    statuses = [each.strip().lower() for given in status or () for each in given.split(",")]
    return filter_of(statuses or None, tags, since, until, before)


Wanted = Annotated[Filter, Depends(_wanted)]
