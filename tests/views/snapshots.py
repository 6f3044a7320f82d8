"""Runs with exact times, written down as records."""

from dagflow._history.records import Failure, NodeRecord, RunUsage, Snapshot, Span, Usage

ZERO = 1_000_000.0
NASTY = '<script>alert("x")</script> <b>&amp; \\N \\ \x1b[2J\x1b]0;owned\x07 中文 🎉'


def spans(*phases):
    return tuple(Span(p[0], ZERO + p[1], ZERO + p[2], *p[3:]) for p in phases)


def node(id, *needs, ran=None, kind="task", status="succeeded", **more):
    parent, _, name = id.rpartition("/")
    fields = {"name": name.partition("#")[0], "parent": parent or None}
    if ran:
        fields |= {"times": spans(("running", *ran)), "attempts": 1}
    return NodeRecord(id, kind=kind, needs=needs, status=status, **fields | more)


def finished(*records, status="succeeded", title=""):
    end = max((span.end for r in records for span in r.times), default=ZERO)
    total = sum((r.usage for r in records), Usage())
    usage = RunUsage(total.calls, total.input_tokens, total.output_tokens, total.cost)
    sink = [r.id for r in records if r.parent is None][-1]
    return Snapshot({r.id: r for r in records}, sink, title, status, ZERO, end, usage)


def step(name, worker, prompt, start, end, *needs, ready=None, cost=0.002):
    id, middle = f"team/{name}", (start + end) / 2
    agent = f"{id}/{worker}"
    call = {"worker": worker, "usage": Usage(1, 400, 100, cost), "metadata": {"role": "model"}}
    times = spans(("queued", start if ready is None else ready, start), ("running", start, end))
    needs = [f"team/{need}" for need in needs]
    about = {"worker": worker, "metadata": {"prompt": prompt}, "_value": f"Done: {prompt}"}
    return [
        node(id, *needs, kind="step", times=times, attempts=1, result=agent, **about),
        node(agent, kind="flow", metadata={"role": "agent"}, result=f"{agent}/model#2"),
        node(f"{agent}/model", ran=(start, middle), **call),
        node(f"{agent}/model#2", f"{agent}/model", ran=(middle, end), **call),
    ]


def team_run(cost=0.002):
    """`api` waits 2 s for the coder, which puts it on the critical path."""
    steps = ["team/page", "team/api", "team/test"]
    return finished(
        node("team", kind="flow", metadata={"role": "team"}, result="team/answer"),
        node("team/planner", kind="flow", metadata={"role": "planner"}),
        node("team/planner/model", ran=(0, 1), usage=Usage(1, 700, 200, cost)),
        *step(
            "page", "coder", "开发登录页面，包括表单校验和错误提示。", 1, 3, "planner", cost=cost
        ),
        *step("api", "coder", "Write the login API.", 3, 6, "planner", ready=1, cost=cost),
        *step("test", "reviewer", "Test the page against the API.", 6, 8, "page", "api", cost=cost),
        node("team/settle", *steps, kind="settle"),
        node("team/answer", "team/settle", ran=(8, 9), metadata={"role": "aggregate"}),
        title="Build a login feature",
    )


def troubled_run():
    """A retry, a fallback, a cascade, an approval and a fan."""
    down = Failure("ConnectionError", "the archive is down", "archive")
    busy = Failure("TimeoutError", "no answer", "news")
    tries = spans(("running", 0, 1, busy), ("backoff", 1, 2), ("running", 2, 3))
    stale = Failure("KeyError", "'tides'", "live")
    pages = [node(f"page#{n}", ran=(n / 20, n / 20 + 1)) for n in range(30)]
    inputs = ["news", "parse", "otherwise", *(page.id for page in pages)]
    question = {"question": "Publish the report?"}
    return finished(
        node("news", times=tries, attempts=2),
        node("archive", status="failed", error=down, times=spans(("running", 0, 1, down))),
        node("parse", "archive", status="skipped", reason="upstream", error=down),
        node("live", status="failed", error=stale, times=spans(("running", 0, 1.5, stale))),
        node("cached", ran=(1.5, 2)),
        node("otherwise", "live", "cached", kind="otherwise"),
        *pages,
        node("settle", *inputs, kind="settle"),
        node("write", "settle", ran=(3, 4)),
        node("ok", "write", kind="approval", times=spans(("waiting", 4, 6)), metadata=question),
        title="Sources",
    )


def nasty_run():
    """Hostile text in every place that a user or a model can fill."""
    error = Failure(NASTY, NASTY, "b", NASTY)
    said = {"name": NASTY, "worker": NASTY, "metadata": {"prompt": NASTY, "question": NASTY}}
    return finished(
        node("a", ran=(0, 1), _value=NASTY, **said),
        node("b", "a", ran=(1, 2), status="failed", error=error),
        node("c", "a", kind="approval", status="waiting", _value=NASTY, **said),
        title=NASTY,
    )


def wide_run():
    """500 tasks at once."""
    return finished(*(node(f"fetch#{n}", ran=(n / 500, 1 + n % 7 + n / 500)) for n in range(500)))
