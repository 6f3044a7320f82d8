"""The HTTP service.

`asgi` is the app, and `server` runs it. `guard` lets requests in, `routes` reads them, `runs` and
`following` answer them, and `errors` words the refusals. Meanwhile `dispatcher` gives each run that
is due a turn, and `callbacks` tells clients of its end. Replicas share nothing but the journal, and
whichever claims a run there works on it.

`chat` is OpenAI's API, `mcp` the MCP server, and `console` the web page, which `ui` serves alone.
`remote` is a client.
"""

from __future__ import annotations

import os
import secrets
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from dagflow._engine.budget import Budget
from dagflow._engine.settings import OnChange, Settings, check_make_deps
from dagflow._errors import GraphError
from dagflow._extras import require
from dagflow._graph import Task
from dagflow._graph.spec import check_count, check_seconds
from dagflow._journal import address

if TYPE_CHECKING:
    from starlette.requests import Request

    from dagflow._service.asgi import App
    from dagflow._temporal import Temporal


def app(
    worker: Task[Any] | None = None,
    *,
    graphs: Mapping[str, Any] | None = None,
    login: Callable[[Request], Any] | None = None,
    token: str | None = None,
    journal: str | os.PathLike[str] = ".dagflow/runs.db",
    cluster: Temporal | None = None,
    limit: int | None = None,
    budget: Budget | None = None,
    max_active: int = 200,
    max_queued: int = 1000,
    max_body: int = 1_000_000,
    callback_hosts: Iterable[str] = (),
    on_change: OnChange = "refuse",
    deps: Callable[[str, dict[str, str]], Any] | None = None,
    grace: float = 5.0,
    keep_days: float | None = None,
    name: str = "",
) -> App:
    """What `serve` runs, as an ASGI app to mount in your own. It takes the same options.

    `login`, plain or async, gets each request and returns a `User`, or True for staff. With it,
    there is no token unless you pass one. The app starts with its first request, or with your app
    if you pass that its `lifespan`, as in `FastAPI(lifespan=flows.lifespan)`.
    """
    for module in ("fastapi", "prometheus_client", "sse_starlette"):
        require(module, "serve")
    from dagflow._launch.submission import Menu
    from dagflow._service.asgi import App
    from dagflow._service.callbacks import Callbacks
    from dagflow._service.guard import Access
    from dagflow._service.setup import Setup

    if worker is None and not graphs:
        raise GraphError("there is nothing to serve; give a team or another worker, or graphs")
    check_count("max_active", max_active)
    check_count("max_queued", max_queued, least=0)
    check_count("max_body", max_body)
    check_seconds("grace", grace, zero=True)
    if keep_days is not None and not (isinstance(keep_days, int | float) and keep_days > 0):
        raise GraphError(f"the days to keep runs for must be a number above 0, not {keep_days!r}")
    Settings("any", limit=limit, budget=budget, on_change=on_change)
    address.parse(journal)
    if deps is not None:
        check_make_deps(deps)
        if cluster is not None:
            raise GraphError("on a cluster the workers make the deps; give --deps to each of them")
    if login is None:
        token, is_new = token_or_new(token)
        if is_new:
            print(f"Token: {token}", file=sys.stderr)
    elif not callable(login):
        raise GraphError("login= takes a function of a request, which returns True to let it in")
    elif not (token := (token or "").strip()) and callback_hosts:
        raise GraphError("callbacks are signed with the token, so pass token= beside login=")
    if not (token.isascii() and token.isprintable()):
        raise GraphError("a token travels in a header, so it must be printable ASCII")
    setup = Setup(
        menu=Menu(worker, graphs or {}, deps, name),
        callbacks=Callbacks(callback_hosts, token),
        journal=journal,
        cluster=cluster,
        options={"limit": limit, "budget": budget, "on_change": on_change},
        max_active=max_active,
        max_queued=max_queued,
        max_body=max_body,
        grace=grace,
        keep_days=keep_days,
    )
    return App(setup, Access(token, login, max_body))


def serve(
    worker: Task[Any] | None = None,
    *,
    graphs: Mapping[str, Any] | None = None,
    host: str = "127.0.0.1",
    port: int = 8000,
    token: str | None = None,
    journal: str | os.PathLike[str] = ".dagflow/runs.db",
    cluster: Temporal | None = None,
    limit: int | None = None,
    budget: Budget | None = None,
    max_active: int = 200,
    max_queued: int = 1000,
    max_body: int = 1_000_000,
    callback_hosts: Iterable[str] = (),
    on_change: OnChange = "refuse",
    deps: Callable[[str, dict[str, str]], Any] | None = None,
    grace: float = 5.0,
    keep_days: float | None = None,
    name: str = "",
) -> None:
    """Serve runs over HTTP until the process is stopped. Needs the `serve` extra.

    `worker`, such as a team, takes goals. `graphs` names nodes, tasks or functions that clients
    may run. `token` defaults to DAGFLOW_TOKEN, or is made and printed. `limit` and `budget` are
    for each run. Past `max_active` runs, up to `max_queued` more wait their turn. `max_body` is in
    bytes. Callbacks go only to `callback_hosts`, each a host or host:port. `on_change` says
    whether runs that began under other code go on, as in `Run`. `deps` makes a run's deps from its
    id and tags, each time that the run is taken up. After SIGTERM, running tasks have `grace`
    seconds to finish. A run is deleted `keep_days` after it has ended. Services on one journal
    take only the runs of their own `name`, or else of the files that define their graphs.
    """
    require("uvicorn", "serve")
    token, is_new = token_or_new(token)
    served = app(
        worker,
        graphs=graphs,
        token=token,
        journal=journal,
        cluster=cluster,
        limit=limit,
        budget=budget,
        max_active=max_active,
        max_queued=max_queued,
        max_body=max_body,
        callback_hosts=callback_hosts,
        on_change=on_change,
        deps=deps,
        grace=grace,
        keep_days=keep_days,
        name=name,
    )
    from dagflow._service.server import run_server

    run_server(served, host, port, token if is_new else None)


def token_or_new(token: str | None) -> tuple[str, bool]:
    """Also says whether it has just been made."""
    given = (token or os.environ.get("DAGFLOW_TOKEN") or "").strip()
    return given or secrets.token_urlsafe(32), not given
