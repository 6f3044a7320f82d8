"""Proxies and shells, as users' machines have them."""

import sys

import pytest

from dagflow import Agent, Run, RunError, _system, run
from dagflow._cli.output import command_line
from dagflow._cli.plan_review import _edit
from dagflow.cluster import app, remote
from dagflow.models import FakeModel
from dagflow.workers import researcher
from tests.support.model_apis import APIS, ApiServer, model_at
from tests.support.service import TOKEN, mounted
from tests.support.tasks import inc


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_a_model_on_this_machine_is_called_with_no_proxy(api, host, proxy):
    with ApiServer(["ok"]) as server:
        model = model_at(server.url.replace("127.0.0.1", host), api)
        assert (str(run(Agent("a", model=model, retry=0)("Hi."))), proxy.seen) == ("ok", [])


def test_a_socks_proxy_does_not_stop_a_local_model(proxy, monkeypatch):
    monkeypatch.setenv("ALL_PROXY", proxy.url.replace("http", "socks5"))
    with ApiServer(["ok"]) as server:
        assert str(run(Agent("a", model=server.model("chat"), retry=0)("Hi."))) == "ok"


@pytest.mark.parametrize("api", APIS)
def test_a_model_elsewhere_is_called_through_the_proxy(api, proxy):
    with pytest.raises(RunError, match="HTTP 502"):
        run(Agent("a", model=model_at(f"http://{api}.invalid/v1", api), retry=0)("Hi."))
    assert [url.split("/")[2] for url in proxy.seen] == [f"{api}.invalid"]


def test_a_service_and_a_search_on_this_machine_are_asked_with_no_proxy(proxy):
    with ApiServer([]) as server:  # It answers each of them 404.
        served = remote(server.url, token="a-long-secret", retry=0)
        for worker in (served, researcher(FakeModel([]), search=server.url)):
            with pytest.raises(RunError, match="404"):
                Run(worker("Tides")).result()
    assert proxy.seen == []


@pytest.mark.parametrize(
    ("host", "is_ours"),
    [
        *((host, True) for host in ("[::1]", "127.0.0.2", "0.0.0.0", "LOCALHOST.", "a.localhost")),
        *((host, False) for host in ("localhost.example", "notlocalhost", "192.0.2.1")),
    ],
)
def test_every_spelling_of_this_machine_is_known(host, is_ours):
    assert _system.is_loopback(f"http://{host}:8000/v1") == is_ours


def test_a_command_for_windows_has_its_quotes(monkeypatch):
    monkeypatch.setattr(_system, "IS_WINDOWS", True)
    line = command_line("send", "a&b", '{"n": 1}', "", r"C:\runs", place="My runs.db")
    assert line == r'''dagflow send "a&b" "{""n"": 1}" "" C:\runs --journal "My runs.db"'''


def test_an_editor_may_be_a_quoted_path_with_options(tmp_path, monkeypatch):
    (script := tmp_path / "my editor.py").write_text(
        "import pathlib, sys; pathlib.Path(sys.argv[2]).write_text(sys.argv[1])"
    )
    monkeypatch.setenv("VISUAL", f'"{sys.executable}" "{script}" --wait')
    _edit(plan := tmp_path / "it's a $plan.yaml")
    assert plan.read_text() == "--wait"


def test_a_callback_on_this_machine_is_sent_with_no_proxy(proxy, hook, tmp_path, monkeypatch):
    host, received = hook
    monkeypatch.setenv("DAGFLOW_CALLBACK_SECRET", "whsec_" + "a" * 32)
    flows = app(
        graphs={"one": lambda: inc(0)},
        token=TOKEN,
        journal=tmp_path / "j.db",
        callback_hosts=[host],
    )
    with mounted(
        flows, "/flows", headers={"Authorization": f"Bearer {TOKEN}"}, trust_env=False
    ) as service:
        service.submit(graph="one", callback=f"http://{host}/done")
        assert received() and not proxy.seen
