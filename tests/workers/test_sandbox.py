"""The code under test touches only files and a loopback server that the test sets up."""

import socket
from pathlib import Path

import pytest

from dagflow import Run, RunError, run
from dagflow.models import FakeModel
from dagflow.workers import _sandbox, coder
from tests.workers.parts import blocks, site


def running(*lines, **options):
    body = "".join(f"    {line}\n" for line in lines)
    reply = blocks("x = 1\n", f"import os, pytest, socket\n\n\ndef test_it():\n{body}")
    return coder(FakeModel([reply]), allow_code=True, fixes=0, **options)("Go.")


@pytest.fixture
def bare(monkeypatch, tmp_path):
    """A machine without bubblewrap."""
    monkeypatch.setattr(_sandbox, "_bubblewrap", lambda *_: [str(tmp_path / "bwrap")])
    _sandbox._bubblewrap_problem.cache_clear()
    yield
    _sandbox._bubblewrap_problem.cache_clear()


def test_bubblewrap_hides_the_users_files_and_the_network(program, tmp_path):
    program("bwrap")
    (tmp_path / "secret.txt").write_text("swordfish")
    with site({}) as server:
        lines = [
            f"assert not os.path.exists({str(tmp_path / 'secret.txt')!r})",
            f"with pytest.raises(OSError): os.makedirs({str(tmp_path)!r})",
            f"with pytest.raises(OSError): socket.create_connection({server.server_address})",
            "assert os.statvfs(pytest.__file__).f_flag & os.ST_RDONLY",
            "open('scratch.txt', 'w').write('fine')",
        ]
        result = run(running(*lines)).test_result
    if not result.sandboxed:
        pytest.skip("needs bubblewrap to work on this machine")
    assert result.ok, result.output


def test_environment_memory_and_files_are_limited_even_without_bubblewrap(
    bare, monkeypatch, tmp_path
):
    monkeypatch.delenv("DAGFLOW_UNCONFINED_CODE")
    with pytest.raises(RunError, match="bubblewrap cannot be used"):
        run(running(f"open({str(tmp_path / 'where')!r}, 'w')"))
    assert not (tmp_path / "where").exists()
    monkeypatch.setenv("DAGFLOW_UNCONFINED_CODE", "1")
    monkeypatch.setenv("OPENAI_API_KEY", "sk-secret")
    lines = [
        "assert 'OPENAI_API_KEY' not in os.environ",
        "with pytest.raises(MemoryError): bytearray(600 * 2**20)",
        "with pytest.raises(OSError): open('big', 'wb').write(bytes(11 * 10**6))",
        f"open({str(tmp_path / 'where')!r}, 'w').write(os.getcwd())",
    ]
    result = run(running(*lines, memory_mb=500)).test_result
    assert (result.ok, result.sandboxed) == (True, False), result.output
    assert not Path((tmp_path / "where").read_text()).exists()


@pytest.mark.parametrize(
    ("line", "seconds", "message"),
    [
        ("while True: pass", 1, "stopped after 1 seconds"),
        ("os._exit(0)", 60, "ended early"),
        ("while True: print('x' * 9999)", 60, ""),
    ],
)
def test_code_that_hangs_quits_or_floods_fails_with_short_output(line, seconds, message):
    result = run(running(line, timeout=seconds)).test_result
    assert (result.ok, result.passed, message in result.output) == (False, 0, True)
    assert len(result.output) < 3100


def test_cancelling_ends_the_code_and_what_it_started(bare):
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = server.getsockname()
        lines = [f"link = socket.create_connection({address})", "os.fork()", "link.recv(1)"]
        job = Run(running(*lines, timeout=600)).start()
        with server.accept()[0] as link:
            job.cancel()
            assert link.recv(1) == b""  # Only once both processes are gone.
    with pytest.raises(RunError, match="cancelled"):
        job.result()
