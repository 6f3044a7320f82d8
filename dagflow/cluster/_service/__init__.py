"""The HTTP service. `guard` lets requests in, `routes` reads them, and `runs` does the work."""

from __future__ import annotations

import os
import secrets
import socket
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from dagflow._engine.budget import Budget
from dagflow._engine.settings import OnChange, check_make_deps, check_on_change
from dagflow._errors import DagflowError, GraphError
from dagflow._extras import require
from dagflow._graph import Task
from dagflow._graph.spec import check_count

if TYPE_CHECKING:
    from dagflow.cluster import Temporal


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
) -> None:
    """Serve runs over HTTP until the process is stopped. Needs the `serve` extra.

    `worker`, such as a team, takes goals. `graphs` names nodes, tasks or functions that clients
    may run. `token` defaults to DAGFLOW_TOKEN, or is made and printed. `limit` and `budget` are
    for each run. Past `max_active` runs, up to `max_queued` more wait their turn. `max_body` is in
    bytes. Callbacks go only to `callback_hosts`, each a host or host:port. `on_change` says
    whether runs that began under other code go on, as in `Run`. `deps` makes a run's deps from its
    id and tags, each time that the run is taken up.
    """
    for module in ("fastapi", "sse_starlette", "uvicorn"):
        require(module, "serve")
    import uvicorn

    from dagflow.cluster._service.callbacks import Callbacks
    from dagflow.cluster._service.guard import Guard
    from dagflow.cluster._service.routes import make_app
    from dagflow.cluster._service.runs import Runs
    from dagflow.cluster._service.submission import Menu

    if worker is None and not graphs:
        raise GraphError("there is nothing to serve; give a team or another worker, or graphs")
    check_count("max_active", max_active)
    check_count("max_queued", max_queued, least=0)
    check_count("max_body", max_body)
    check_on_change(on_change)
    if deps is not None:
        check_make_deps(deps)
        if cluster is not None:
            raise GraphError("on a cluster the workers make the deps; give --deps to each of them")
    given = (token or os.environ.get("DAGFLOW_TOKEN") or "").strip()
    token = given or secrets.token_urlsafe(32)
    if not (token.isascii() and token.isprintable()):
        raise GraphError("a token travels in a header, so it must be printable ASCII")
    runs = Runs(
        Menu(worker, graphs or {}, deps),
        Callbacks(callback_hosts, token),
        journal,
        {"cluster": cluster, "limit": limit, "budget": budget, "on_change": on_change},
        max_active=max_active,
        max_queued=max_queued,
    )
    with runs.holding_journal(), _listen(host, port) as listener:
        address = f"[{host}]" if ":" in host else host
        print(f"Serving on http://{address}:{listener.getsockname()[1]}", file=sys.stderr)
        if not given:
            print(f"Token: {token}", file=sys.stderr)
        app = Guard(make_app(runs), token, max_body)
        config = uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=3, ws="none")
        uvicorn.Server(config).run([listener])


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except (OSError, OverflowError) as error:
        raise DagflowError(f"cannot listen on {host}:{port} ({error}); try another port") from None
    # Its connections inherit this. Without it, each reply on a kept connection waits 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
