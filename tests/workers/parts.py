"""Replies, documents and servers for the workers' tests."""

import io
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from dagflow.models import ToolCall

BROKEN = "def mean(xs):\n    if not xs:\n        raise ValueError\n    return sum(xs) // len(xs)\n"
MENDED = BROKEN.replace("//", "/")
TESTS = "from solution import mean\n\n\ndef test_mean():\n    assert mean([1, 2]) == 1.5\n"
FINE = {"issues": [], "suggestions": [], "score": 9, "approved": True}


def blocks(*texts):
    return "\n".join(f"```python\n{text}```" for text in texts)


def cites(*sources, confidence=8):
    finding = {"topic": "Topic", "summary": "Summary.", "sources": sources}
    return {"findings": [finding], "confidence": confidence}


def read(source, part=1):
    return ToolCall(name="read_source", arguments={"source": source, "part": part})


def pdf(*pages):
    from pypdf import PdfWriter
    from pypdf.generic import DecodedStreamObject, DictionaryObject, NameObject

    def entries(**named):
        return DictionaryObject({NameObject(f"/{key}"): value for key, value in named.items()})

    writer, file = PdfWriter(), io.BytesIO()
    font = entries(Subtype=NameObject("/Type1"), BaseFont=NameObject("/Helvetica"))
    for text in pages:
        page, stream = writer.add_blank_page(600, 800), DecodedStreamObject()
        page[NameObject("/Resources")] = entries(Font=entries(F1=font))
        stream.set_data(f"BT /F1 12 Tf 50 700 Td ({text}) Tj ET".encode())
        page.replace_contents(stream)
    writer.write(file)
    return file.getvalue()


@contextmanager
def site(pages, host="127.0.0.1", port=0, tls=None):
    """Serves each path's `(status, headers, body)`. A body may be a generator function."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.seen.append((self.headers["Host"], self.path))
            server.languages.append(self.headers["Accept-Language"])
            status, headers, body = pages.get(self.path.partition("?")[0], (404, {}, b""))
            self.send_response(status)
            for header in headers.items():
                self.send_header(*header)
            self.end_headers()
            with suppress(OSError):
                for chunk in body() if callable(body) else [body]:
                    self.wfile.write(chunk)

        def log_message(self, *_): ...

    try:
        server = ThreadingHTTPServer((host, port), Handler)
    except OSError:
        pytest.skip(f"needs {host} to be a loopback address")
    if tls:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
    server.languages = []
    server.seen, server.url = [], f"http://{host}:{server.server_port}"
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    with server:
        try:
            yield server
        finally:
            server.shutdown()
