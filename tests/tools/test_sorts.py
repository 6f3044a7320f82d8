"""Partials, decorators, methods, callable objects and LangChain's tools, as tools and tasks."""

import asyncio
import functools
import threading
from dataclasses import dataclass
from typing import Annotated

import pytest
from langchain_core import tools as langchain

from dagflow import Agent, File, GraphError, Run, Team, current, flow, run, task, tool
from dagflow.models import FakeModel
from tests.support.files import png
from tests.support.tools import calling, use

KEY = "made-up-key-123"


def orders(key: str, status: str, tenant: str, most: int = 5) -> str:
    """List orders.

    Args:
        key: The secret.
        tenant: Whose they are.
    """
    return f"{most} {status} of {tenant}, {key == KEY}"


class Books:
    def orders(self, key: str, status: str, tenant: str, most: int = 5) -> str:
        """List orders."""
        return orders(key, status, tenant, most)

    as_task = task(orders, name="orders")
    own = functools.partialmethod(orders, KEY, tenant="acme")


def passing(fn):
    return functools.wraps(fn)(lambda *args, **kwargs: fn(*args, **kwargs))


def bound(fn):
    return functools.partial(fn, KEY, tenant="acme")


PARTIALS = {
    "plain": bound(orders),
    "by keyword": functools.partial(orders, key=KEY, tenant="acme"),
    "nested": functools.partial(passing(functools.partial(orders, KEY)), tenant="acme"),
    "named": functools.update_wrapper(bound(orders), orders),
    "decorated": passing(functools.update_wrapper(bound(orders), orders)),
    "of a method": bound(Books().orders),
    "partialmethod": Books().own,
    "in a task": task(bound(orders)),
    "of a task": bound(task(orders)),
    "of a flow": bound(flow(orders)),
    "of a task method": bound(Books().as_task),
    "declared": tool(bound(tool(orders))),
}


@pytest.mark.parametrize("partial", PARTIALS.values(), ids=PARTIALS)
def test_what_a_partial_binds_is_neither_seen_nor_set_nor_kept(partial, tmp_path):
    model = calling({"status": "open"})
    done = Run(Agent("a", model=model, tools=[partial])("Go."), journal=tmp_path / "j.db")
    assert str(done.result()) == "5 open of acme, True"
    (spec,) = model.requests[0].tools
    assert (spec.name, spec.description) == ("orders", "List orders.")
    assert [*spec.parameters["properties"]] == ["status", "most"]
    assert KEY not in f"{model.requests}{done.to_dot()}{[*done.events()]}"
    stored = b"".join(file.read_bytes() for file in tmp_path.iterdir() if file.is_file())
    assert b"open of acme" in stored and KEY.encode() not in stored
    assert "tenant: Extra inputs" in use(partial, status="open", tenant="globex")[1]


def test_a_bound_keyword_cannot_be_set_through_kwargs_or_a_schema():
    partial = functools.partial(lambda **given: given, tenant="acme")
    schema = {"properties": {"q": {}, "tenant": {}}, "required": ["q", "tenant"]}
    for thing in (partial, tool(partial, schema=schema)):
        spec, told = use(thing, q=1)
        assert "tenant" not in str(spec) and told == '{"tenant": "acme", "q": 1}'
        assert "tenant: Extra inputs" in use(thing, q=1, tenant="globex")[1]


def test_a_partial_that_does_not_fit_is_refused_without_showing_its_values():
    with pytest.raises(GraphError, match="unexpected keyword argument 'token'") as refusal:
        use(functools.partial(orders, token=KEY))
    assert KEY not in str(refusal.value)


def test_a_partial_of_a_task_keeps_its_fallback_and_shares_its_limit():
    running = threading.Lock()

    @task(limit=1, fallback=task(lambda where, key: f"spare {key}"))
    async def fetch(where: str, key: str) -> str:
        assert where != "down" and running.acquire(blocking=False)
        for _ in range(50):
            await asyncio.sleep(0)
        running.release()
        return key

    def agent(key):
        return Agent(key, model=calling({"where": "up"}), tools=[functools.partial(fetch, key=key)])

    assert [*map(str, run([agent("a")("Go."), agent("b")("Go.")]))] == ["a", "b"]
    assert use(functools.partial(fetch, key="k"), where="down")[1] == "spare k"


def scan(side: int) -> File:
    """Scan a page."""
    return File(png(side), name=current().deps)


async def scan_async(side: int) -> File:
    """Scan a page."""
    return scan(side)


def to_async(fn):
    @functools.wraps(fn)
    async def wrapper(**kwargs):
        return fn(**kwargs)

    return wrapper


class Scanner:
    def __call__(self, side: int) -> File:
        """Scan a page."""
        return scan(side)

    method = passing(__call__)
    static = staticmethod(scan)
    declared = tool(__call__)
    as_task = task(passing(__call__))
    as_flow = flow(lambda self, side: self.as_task(side), description="Scan a page.")
    declared_task = tool(task(__call__))

    @classmethod
    def of_class(cls, side: int) -> File:
        """Scan a page."""
        return scan(side)

    class_task = task(of_class)
    declared_class = tool(of_class)
    task_in_class = classmethod(task(of_class.__func__))


class AsyncScanner:
    """Scan a page."""

    async def __call__(self, side: int) -> File:
        return scan(side)


class ChainScanner(langchain.BaseTool):
    name: str = "scan"
    description: str = "Scan a page."

    def _run(self, side: int):
        return scan(side)


class AsyncChainScanner(ChainScanner):
    def _run(self, side: int):
        raise NotImplementedError

    async def _arun(self, side: int):
        return scan(side)


SORTS = {
    "plain around async": passing(scan_async),
    "async around plain": to_async(scan),
    "async around async": to_async(scan_async),
    "with a loop of its own": functools.wraps(scan_async)(lambda s: asyncio.run(scan_async(s))),
    "cached": functools.lru_cache(scan),
    "task around a decorator": task(passing(scan_async)),
    "with a schema": tool(scan_async, schema={"properties": {"side": {"type": "integer"}}}),
    "object": Scanner(),
    "async object": AsyncScanner(),
    "object in a task": task(AsyncScanner()),
    **{name: getattr(Scanner(), name) for name in vars(Scanner) if not name.startswith("_")},
    "LangChain function": langchain.tool(scan),
    "LangChain coroutine": langchain.tool(scan_async),
    "LangChain structured": langchain.StructuredTool.from_function(scan, coroutine=scan_async),
    "LangChain class": ChainScanner(),
    "LangChain async class": AsyncChainScanner(),
    "LangChain declared": tool(ChainScanner(), name="other"),
}


@pytest.mark.parametrize("thing", SORTS.values(), ids=SORTS)
def test_each_sort_of_tool_is_described_reads_deps_and_returns_a_file(thing, tmp_path):
    model = calling({"side": 2})
    run(Agent("a", model=model, tools=[thing])("Go."), deps="mine.png", journal=tmp_path / "j.db")
    (spec,) = model.requests[0].tools
    assert (spec.description, [*spec.parameters["properties"]]) == ("Scan a page.", ["side"])
    assert [file.name for file in model.requests[1].messages[-1].files] == ["mine.png"]


def test_langchains_injected_arguments_json_schemas_and_tools_of_one_text():
    @langchain.tool
    def whose(item: str, user: Annotated[str, langchain.InjectedToolArg] = "me") -> str:
        """Who owns it."""
        return user

    assert use(whose, item="x")[1] == "me"
    assert "'user' was unexpected" in use(whose, item="x", user="you")[1]
    schema = {"type": "object", "properties": {"n": {"type": "integer"}}}
    twice = langchain.StructuredTool(name="twice", args_schema=schema, func=lambda n: n * 2)
    assert use(twice, n="4")[1] == "8"
    assert use(langchain.Tool("shout", str.upper, "Shouts."), tool_input="hi")[1] == "HI"


@dataclass
class Shop:
    markup: int

    @task(fallback=task(lambda self, cost: -self.markup))
    def price(self, cost: int) -> int:
        return 10 // cost + self.markup

    @task
    def answer(self, prompt: str, context: dict) -> str:
        return f"{prompt} {self.markup}"

    @task
    @classmethod
    def sign(cls) -> str:
        return cls.__name__

    @task
    @staticmethod
    def half(number: int) -> float:
        return number / 2


def test_a_task_method_keeps_its_instance_under_options_and_fallbacks():
    class Stall(Shop): ...

    one, two = Shop(1), Shop(2)
    nodes = [one.price.options(timeout=5)(1), two.price(0), Shop.price(two, 1)]
    nodes += [one.price.options(fallback=two.half)(5), one.half(3), Stall.sign(), one.sign()]
    assert run(nodes) == [11, -2, 12, 3, 1.5, "Stall", "Shop"]
    assert use(two.price, cost=0)[1] == "-2"
    with pytest.raises(GraphError, match=r"price\(cost\): missing"):
        one.price()


def test_methods_of_two_instances_are_two_workers():
    workers = [Shop(1).answer, Shop(2).answer.options(name="other")]
    model = FakeModel([{"steps": [{"prompt": "hi", "worker": "other"}]}])
    assert str(run(Team(workers, model=model)("Go."))) == "hi 2"


def test_a_cached_task_tells_apart_the_methods_of_two_instances():
    @task(cache=True)
    def through(method):
        return run(method(1))

    assert [run(through(Shop(markup).price)) for markup in (1, 2)] == [11, 12]


@pytest.mark.parametrize(
    ("thing", "message"),
    [(passing(task(scan)), "above the other decorators"), (task(scan)(1), "do not call it")],
)
def test_what_cannot_be_a_tool_is_refused(thing, message):
    with pytest.raises(GraphError, match=message):
        use(thing)


def test_options_keep_an_argument_that_is_the_instance():
    class Document:
        @task
        def merge(self, *others):
            return len(others)

    first, second = Document(), Document()
    assert run(first.merge.options(retry=1)(first, second)) == 2
