"""Each specialist on a script. As a program, it is killed while all wait for their last reply."""

import os
import signal
import sys
import threading
from pathlib import Path

import anyio

from dagflow import Run
from dagflow.models import FakeModel
from dagflow.workers import coder, researcher, reviewer
from tests.workers.parts import BROKEN, FINE, MENDED, TESTS, blocks, cites, read


def graphs(docs, last):
    """`last` is given each script's last reply, and answers in its place."""

    def model(first, final):
        def script(request):
            return first if first and len(request.messages) == 2 else last(final)

        return FakeModel(script)

    return {
        "researcher": researcher(model(read("a.txt"), cites("a.txt")), docs=docs)("Moon"),
        "coder": coder(model(blocks(BROKEN, TESTS), blocks(MENDED)), allow_code=True)("Mean"),
        "reviewer": reviewer(model(None, FINE))(blocks("import os\n")),
    }


def main(folder):
    arrived = threading.Semaphore(0)

    async def hang(reply):
        arrived.release()
        await anyio.sleep_forever()

    for name, graph in (started := graphs(folder, hang)).items():
        Run(graph, journal=folder / f"{name}.db", id="r").start()
    for _ in started:
        arrived.acquire()
    os.kill(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
