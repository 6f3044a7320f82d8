import os
import shutil
import signal
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
os.environ["DAGFLOW_UNCONFINED_CODE"] = "1"  # The tests wrote all the code that the coder runs.
# A shell's background job ignores Ctrl-C, and the processes that tests start would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
# Many tests start a new Python, which would otherwise compile every package again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
LONG_FOLDERS = ("console", "fuzz", "temporal")


@pytest.fixture(scope="session")
def program():
    """Find a program on PATH, or skip."""

    def find(name):
        return shutil.which(name) or pytest.skip(f"needs the {name!r} program on PATH")

    return find


@pytest.fixture(scope="session")
def shared_data():
    """The folder of outside test data, which is not part of the project."""
    folder = os.environ.get("DAGFLOW_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("needs outside data: set DAGFLOW_TEST_DATA to its folder")
    return Path(folder)


@pytest.fixture(scope="session")
def postgres():
    """A real server, or a skip. A test that stops its server needs a `Postgres` of its own."""
    from tests.support.postgres import Postgres

    with Postgres() as server:
        yield server


@pytest.fixture
def new_journal(request, tmp_path):
    """Gives what to pass as `journal=` for "sqlite", "postgres" or "memory"."""

    def make(kind):
        if kind == "postgres":
            return request.getfixturevalue("postgres").journal()
        return tmp_path / "runs.db" if kind == "sqlite" else None

    return make


@pytest.fixture(params=["sqlite", "postgres"])
def journal(request, new_journal):
    return new_journal(request.param)


@pytest.fixture(params=["asyncio", "trio"])
def anyio_backend(request):
    return request.param


def pytest_addoption(parser):
    parser.addoption("--long", action="store_true", help="Run the long tests too.")


def _is_long(item):
    marks = {mark.name for mark in item.iter_markers()}
    return bool(marks & {"long", "local_model"}) or item.path.parent.name in LONG_FOLDERS


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """A file's tests share a process, for its servers' sake. So do those that run a real model."""
    if not config.getoption("long") and config.args_source != config.ArgsSource.ARGS:
        config.hook.pytest_deselected(items=[*filter(_is_long, items)])
        items[:] = [item for item in items if not _is_long(item)]
    for item in items:
        group = (
            "local_model"
            if item.get_closest_marker("local_model")
            else f"{item.path.parent.name}.{item.path.stem}"
        )
        item.add_marker(pytest.mark.xdist_group(group))
    items.sort(key=lambda item: not item.get_closest_marker("local_model"))  # The slowest.


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """CI installs everything, so there a skip is a failure."""
    return _refuse_skips((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _refuse_skips((yield))


def _refuse_skips(report):
    if report.skipped and os.environ.get("DAGFLOW_TEST_NO_SKIPS"):
        report.outcome, report.longrepr = "failed", f"skipped: {report.longrepr[2]}"
    return report


@pytest.fixture(scope="session")
def server(program, tmp_path_factory):
    """Temporal's."""
    from tests.support.temporal import Server

    with Server(program("temporal"), tmp_path_factory.mktemp("temporal")) as server:
        yield server


@pytest.fixture(scope="session")
def cluster(server, tmp_path_factory):
    """With two worker processes."""
    from dagflow.cluster import Temporal
    from tests.support.temporal import workers
    from tests.temporal import jobs

    folder = tmp_path_factory.mktemp("workers")
    with workers(server.address, folder, "--graph", jobs.__file__, count=2):
        yield Temporal(server.address)


@pytest.fixture
def hook():
    from tests.support.service import receiving

    with receiving() as receiver:
        yield receiver


@pytest.fixture
def proxy(monkeypatch):
    """The environment's proxy. It answers 502, and `seen` has the URLs that it was asked for."""
    from tests.support.model_server import Handler, ModelServer, error

    class Refusing(Handler):
        def do_GET(self):
            server.seen.append(self.path)
            self.close_connection = True
            self._raw(error(502))

        do_POST = do_GET

    with ModelServer([], handler=Refusing) as server:
        server.seen = []
        for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
            monkeypatch.delenv(name)
        monkeypatch.setenv("HTTP_PROXY", server.url.removesuffix("/v1"))
        yield server
