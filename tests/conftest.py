import os
import shutil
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


@pytest.fixture(params=["asyncio", "trio"])
def anyio_backend(request):
    return request.param
