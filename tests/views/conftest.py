import pytest

from tests.views.reading import Drawing


@pytest.fixture(scope="session")
def read(program):
    """DOT text as the real `dot` understands it."""
    dot = program("dot")
    return lambda source: Drawing(dot, source)


@pytest.fixture
def no_dot(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
