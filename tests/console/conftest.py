from contextlib import ExitStack
from functools import cache

import pytest

from tests.console.offered import hosting
from tests.support.browser import open_page


@pytest.fixture(scope="module")
def browser_page(program):
    with open_page(program("chromium")) as page:
        page.set_default_timeout(20_000)
        yield page


@pytest.fixture
def page(browser_page):
    page = browser_page
    page.context.add_cookies([{"name": "role", "value": "staff", "url": "http://127.0.0.1/"}])
    page.set_viewport_size({"width": 1280, "height": 900})
    yield page
    page.goto("about:blank")
    problems, page.faults[:], page.refused[:] = [*page.faults, *page.refused], [], []
    assert problems == []


@pytest.fixture(scope="module")
def services(request, tmp_path_factory):
    with ExitStack() as stack:

        @cache
        def service_on(kind):
            if kind == "postgres":
                return stack.enter_context(hosting(request.getfixturevalue(kind).journal()))
            return stack.enter_context(hosting(tmp_path_factory.mktemp("console") / "runs.db"))

        yield service_on


@pytest.fixture
def service(request, services):
    """Shared by a file's tests. It is on SQLite, unless a test's parameter says "postgres"."""
    return services(getattr(request, "param", "sqlite"))
