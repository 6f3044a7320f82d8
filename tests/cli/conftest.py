import functools

import pytest

from tests.support.cli import dagflow


@pytest.fixture
def cli(tmp_path):
    return functools.partial(dagflow, cwd=tmp_path)
