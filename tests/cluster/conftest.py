import pytest

from dagflow.cluster import Temporal
from tests.cluster import jobs
from tests.support.service import receiving
from tests.support.temporal import Server, workers


@pytest.fixture(scope="package")
def server(program, tmp_path_factory):
    with Server(program("temporal"), tmp_path_factory.mktemp("temporal")) as server:
        yield server


@pytest.fixture(scope="package")
def cluster(server, tmp_path_factory):
    """With two worker processes."""
    folder = tmp_path_factory.mktemp("workers")
    with workers(server.address, folder, "--graph", jobs.__file__, count=2):
        yield Temporal(server.address)


@pytest.fixture
def hook():
    with receiving() as receiver:
        yield receiver
