"""Every server here is the test's own, on loopback. No other address is connected to."""

import gzip
import json
import socket
import ssl
import subprocess
import threading
from ipaddress import ip_address

import pytest

from dagflow import RunError, run
from dagflow.models import FakeModel
from dagflow.workers import _web, researcher
from tests.workers.parts import cites, pdf, read, site

HTML = {"Content-Type": "text/html; charset=gbk"}
PAGE = (200, HTML, "<p>月球 pulls the sea.</p>".encode("gbk"))
OURS = ["127.0.0.1/32"]


def results(*urls):
    hits = [{"url": url, "title": "Tides", "content": "A snippet."} for url in urls]
    return {"/search": (200, {}, json.dumps({"results": hits}).encode())}


def fetched(url, allow=OURS):
    """What the model is told when it reads a URL that the search gave."""
    model = FakeModel([read(url), cites(url)])
    with site(results(url)) as service:
        run(researcher(model, search=service.url, allow_networks=allow)("Tides"))
    return model.requests[-1].prompt


def resolving(monkeypatch, *answers):
    """`tides.test` resolves to each list of addresses in turn."""
    real, left = socket.getaddrinfo, list(answers)

    def resolve(host, *rest, **options):
        if host not in ("tides.test", b"tides.test"):
            return real(host, *rest, **options)
        return [entry for address in left.pop(0) for entry in real(address, *rest, **options)]

    monkeypatch.setattr(socket, "getaddrinfo", resolve)


def test_it_searches_reads_a_page_and_cites_it():
    paper = (200, {"Content-Type": "application/pdf"}, pdf("Two tides a day."))
    with site({"/old": (301, {"Location": "/new"}, b""), "/new": PAGE, "/paper": paper}) as web:
        urls = [f"{web.url}/old", f"{web.url}/paper"]
        model = FakeModel([[*map(read, urls)], cites(*urls, f"{web.url}/invented")])
        with site(results(*urls)) as service:
            worker = researcher(model, search=f"{service.url}/search", allow_networks=OURS)
            assert run(worker("潮 & moon")).sources == urls
    assert service.seen[0][1] == "/search?q=%E6%BD%AE+%26+moon&format=json"
    assert "Tides\nA snippet." in model.requests[0].prompt
    told = [message.content for message in model.requests[1].messages[-2:]]
    assert told == [f"[{urls[0]}]\n月球 pulls the sea.", f"[{urls[1]}]\nTwo tides a day."]


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "2130706433", "[::ffff:127.0.0.1]"])
def test_a_private_address_is_refused_by_default(host):
    with site({"/": PAGE}) as web:
        assert "private address" in fetched(f"http://{host}:{web.server_port}/", allow=[])
    assert web.seen == []


def test_addresses_are_classified():
    private = """10.0.0.1 172.16.0.1 192.168.1.1 169.254.1.1 100.64.0.1 0.0.0.0 224.0.0.1 240.0.0.1
        :: ::1 fe80::1 fc00::1 fec0::1 ff02::1 ::ffff:10.0.0.1 ::10.0.0.1 64:ff9b::10.0.0.1
        2002:a00:1::"""
    public = ["1.2.3.4", "2600::1", "::ffff:1.2.3.4", "64:ff9b::1.2.3.4"]
    assert [a for a in [*private.split(), *public] if _web.is_public(ip_address(a))] == public


def test_a_redirect_cannot_lead_to_a_private_address_or_a_file(tmp_path):
    (tmp_path / "secret.txt").write_text("swordfish")
    with site({"/": PAGE}, "127.0.0.2") as inner:
        targets = {"/in": inner.url, "/file": (tmp_path / "secret.txt").as_uri(), "/loop": "/loop"}
        with site({path: (302, {"Location": to}, b"") for path, to in targets.items()}) as web:
            assert "127.0.0.2 is a private address" in fetched(f"{web.url}/in")
            assert "only http and https" in fetched(f"{web.url}/file")
            assert "redirects more than 5" in fetched(f"{web.url}/loop")
    assert inner.seen == []


def test_a_name_that_resolves_differently_the_second_time_changes_nothing(monkeypatch):
    with site({"/": PAGE}) as web, site({"/": PAGE}, "127.0.0.2", web.server_port) as inner:
        host = f"tides.test:{web.server_port}"
        resolving(monkeypatch, ["127.0.0.1"], ["127.0.0.2"], ["127.0.0.1", "127.0.0.2"])
        assert "pulls the sea" in fetched(f"http://{host}/")
        assert "private address" in fetched(f"http://{host}/")
        assert "private address" in fetched(f"http://{host}/")
    assert (web.seen, inner.seen) == ([(host, "/")], [])


def test_a_certificate_is_checked_against_the_name(program, tmp_path, monkeypatch):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    words = "req -x509 -newkey rsa:2048 -nodes -subj /CN=t -addext subjectAltName=DNS:tides.test"
    command = [program("openssl"), *words.split(), "-keyout", key, "-out", certificate]
    subprocess.run(command, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    resolving(monkeypatch, ["127.0.0.1"], ["127.0.0.1"])
    with site({"/": PAGE}, tls=tls) as web:
        assert "certificate" in fetched(f"https://tides.test:{web.server_port}/")
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        assert "pulls the sea" in fetched(f"https://tides.test:{web.server_port}/")
        assert "certificate" in fetched(f"https://127.0.0.1:{web.server_port}/")


def test_only_a_url_from_a_search_or_the_prompt_is_fetched():
    with site({"/asked": PAGE, "/leak": PAGE} | results()) as web:
        model = FakeModel(
            [[read(f"{web.url}/leak?what=secret"), read(f"{web.url}/asked")], cites()]
        )
        run(researcher(model, search=web.url, allow_networks=OURS)(f"Summarise {web.url}/asked."))
    assert [path for _, path in web.seen[1:]] == ["/asked"]


def test_size_type_and_time_are_capped(monkeypatch):
    over = threading.Event()

    def endless():
        while True:
            yield b"x" * 2**16

    def dripping():
        while not over.wait(0.05):
            yield b"x"

    pages = {
        "/endless": (200, HTML, endless),
        "/packed": (200, HTML | {"Content-Encoding": "gzip"}, gzip.compress(bytes(10**7))),
        "/image": (200, {"Content-Type": "image/png"}, b""),
        "/slow": (200, HTML, dripping),
    }
    with site(pages) as web:
        assert "larger than 5 MB" in fetched(f"{web.url}/endless")
        assert "larger than 5 MB" in fetched(f"{web.url}/packed")
        assert "image/png, not text" in fetched(f"{web.url}/image")
        assert "answered 404" in fetched(f"{web.url}/absent")

        def hurried(request):
            monkeypatch.setattr(_web, "MAX_SECONDS", 0.3)  # Once the search is done.
            return cites() if request.messages[-1].role == "tool" else read(f"{web.url}/slow")

        model, pages["/search"] = FakeModel(hurried), results(f"{web.url}/slow")["/search"]
        run(researcher(model, search=web.url, allow_networks=OURS)("Tides"))
        over.set()
    assert "took more than 0.3 seconds" in model.requests[-1].prompt


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        ((403, {}, b""), "add json to search.formats"),
        ((429, {}, b""), "set server.limiter to false"),
        (PAGE, "not SearXNG's JSON"),
    ],
)
def test_a_broken_service_fails_the_step_or_is_noted_beside_a_folder(answer, message, tmp_path):
    (tmp_path / "tides.txt").write_text("Tides.")
    with site({"/search": answer}) as service:
        url = service.url.replace("//", "//me:hunter2@")
        with pytest.raises(RunError, match=message) as caught:
            run(researcher(FakeModel([]), search=url)("Tides"))
        research = run(
            researcher(FakeModel([cites("tides.txt")]), search=url, docs=tmp_path)("Tides")
        )
    assert (research.sources, message in research.notes[0]) == (["tides.txt"], True)
    assert "hunter2" not in f"{caught.value} {research}"


@pytest.mark.parametrize("hits", [[], [{"url": "http://tides.test/", "content": "Twice a day."}]])
def test_search_engines_that_failed_are_named(hits):
    answer = {"results": hits, "unresponsive_engines": [["brave", "Suspended: CAPTCHA"]]}
    with site({"/search": (200, {}, json.dumps(answer).encode())}) as service:
        worker = researcher(FakeModel([cites("http://tides.test/")]), search=service.url)
        try:
            said = str(run(worker("Tides")).notes)
        except RunError as error:
            said = str(error)
    assert "brave (Suspended: CAPTCHA)" in said
    assert all(service.languages)
