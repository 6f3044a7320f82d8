"""Each feature through each interface: `python -m benchmarks.sweep [FEATURE ...]`. Linux only.

A figure is the CPU of the process that does the work, over that of the Python call, each with a
journal. A command is set beside a script, so both pay for their imports. Clients are not counted.
"""

import asyncio
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx2
from jupyter_client.manager import start_new_kernel
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from benchmarks import swept
from benchmarks.interfaces import cpu as cpu_of_command

TOKEN = "t" * 20
HEADERS = {"Authorization": f"Bearer {TOKEN}"}
IMPORTS = (
    f"import sys; sys.path.append({str(Path(swept.__file__).parent)!r}); import dagflow, swept"
)
CALL = "dagflow.Run(swept.{}({!r}), journal='python.db')"


def cpu_of(pid: int, action) -> float:
    """Until the process is quiet again, since a view is drawn after its run has ended."""
    clock = (~pid << 3) | 2  # Linux's CPU clock of that process.
    before = time.clock_gettime(clock)
    action()
    while True:
        used = time.clock_gettime(clock)
        time.sleep(0.3)
        if time.clock_gettime(clock) - used < 0.005:
            return used - before


@contextmanager
def served(command: str, folder: str):
    graphs = [word for name in swept.SIZES for word in ("--graph", f"{swept.__file__}:{name}")]
    flags = ["--port", "0", "--token", TOKEN, "--journal", f"{command}.db"]
    words = [sys.executable, "-m", "dagflow", command, *graphs, *flags]
    with subprocess.Popen(words, cwd=folder, stderr=subprocess.PIPE, text=True) as process:
        try:
            line = next(line for line in process.stderr if line.startswith("Serving on"))
            with httpx2.Client(base_url=line.split()[2], headers=HEADERS, timeout=600) as client:
                yield process.pid, client
        finally:
            process.terminate()


class Interfaces:
    def __init__(self, stack: ExitStack) -> None:
        self.folder = stack.enter_context(tempfile.TemporaryDirectory())
        self.service, self.client = stack.enter_context(served("serve", self.folder))
        self.mcp_server, self.mcp_client = stack.enter_context(served("mcp", self.folder))
        self.manager, self.kernel = start_new_kernel(cwd=self.folder)
        stack.callback(self.manager.shutdown_kernel, now=True)
        self.in_kernel(IMPORTS)

    def in_kernel(self, code: str) -> float:
        def execute() -> None:
            reply = self.kernel.execute_interactive(code, output_hook=lambda message: None)
            assert reply["content"]["status"] == "ok", reply["content"]

        return cpu_of(self.manager.provisioner.pid, execute)

    def python(self, name: str, goal: str) -> float:
        return self.in_kernel(f"text = str({CALL.format(name, goal)}.result())")

    def notebook(self, name: str, goal: str) -> float:
        return self.in_kernel(f"display(r := {CALL.format(name, goal)}.start()); _ = r.result()")

    def script(self, name: str, goal: str) -> float:
        code = f"{IMPORTS}; print({CALL.format(name, goal)}.result())"
        return cpu_of_command(self.folder, "-c", code)

    def command(self, name: str, goal: str) -> float:
        graph = f"{swept.__file__}:{name}"
        return cpu_of_command(self.folder, "-m", "dagflow", "run", goal, "--graph", graph)

    def submit(self, name: str, goal: str, *routes: str) -> float:
        def ask() -> None:
            id = self.client.post("/runs", json={"graph": name, "goal": goal}).json()["id"]
            for route in routes:
                self.client.get(route.format(id)).raise_for_status()
            assert self.client.get(f"/runs/{id}/result").json()["status"] == "succeeded"

        return cpu_of(self.service, ask)

    def http(self, name: str, goal: str) -> float:
        return self.submit(name, goal, "/runs/{}?wait=60")

    def events(self, name: str, goal: str) -> float:
        return self.submit(name, goal, "/runs/{}/events")

    def console(self, name: str, goal: str) -> float:
        return self.submit(name, goal, "/runs/{}?wait=60", "/view/state?id={}")

    def chat(self, name: str, goal: str) -> float:
        def ask() -> None:
            body = {"model": name, "messages": [{"role": "user", "content": goal}], "stream": True}
            reply = self.client.post("/v1/chat/completions", json=body).raise_for_status()
            assert '"stop"' in reply.text[-2000:], reply.text[-2000:]

        return cpu_of(self.service, ask)

    def mcp(self, name: str, goal: str) -> float:
        async def call() -> None:
            url = str(self.mcp_client.base_url.join("/mcp"))
            async with (
                httpx2.AsyncClient(headers=HEADERS, timeout=600) as sender,
                Client(streamable_http_client(url, http_client=sender)) as client,
            ):
                result = await client.call_tool(name, {"goal": goal})
                assert not result.is_error, result

        return cpu_of(self.mcp_server, lambda: asyncio.run(call()))


def main(names: list[str]) -> None:
    print("|Feature|Size|Python, ms|Command|HTTP|Events|Chat|MCP|Console|Notebook|")
    print("|---" * 10 + "|")
    with ExitStack() as stack:
        by = Interfaces(stack)
        ways = [by.python, by.http, by.events, by.chat, by.mcp, by.console, by.notebook]
        for name in names:
            for way in ways:  # Each imports what it needs.
                way(name, "size 2")
            for size in swept.SIZES[name]:
                goal, rounds = f"size {size}", 3 if size == swept.SIZES[name][0] else 1
                turns = [[way(name, goal) for way in ways] for _ in range(rounds)]
                python, *others = map(statistics.median, zip(*turns, strict=True))
                ratios = [by.command(name, goal) / by.script(name, goal)]
                ratios += (cost / python for cost in others)
                cells = [name, f"{size:,}", f"{python * 1000:,.0f}", *(f"{r:.1f}" for r in ratios)]
                print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or [*swept.SIZES])
