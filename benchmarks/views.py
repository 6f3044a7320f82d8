"""What pictures cost: DOT text by graph size, and a run with a live view beside one without.

python benchmarks/views.py
"""

import json
import os
import platform
import tempfile
import time

import nbformat
import networkx as nx
from nbclient import NotebookClient

from dagflow import from_networkx, task

# In a real kernel, so that the view's updates are serialised and sent as they are for a user.
IN_KERNEL = """
import json, statistics, time
import anyio
from IPython.display import display
from dagflow import Run, task

@task
async def work(seconds, *inputs):
    await anyio.sleep(seconds)

def graph(seconds, alike):
    ends = []
    for chain in range(50):
        node = None
        for link in range(20):
            node = (work if alike else work.options(name=f"n{chain}.{link}"))(seconds, node)
        ends.append(node)
    return ends

def length(seconds, alike, shown):
    run = Run(graph(seconds, alike)).start()
    if shown:
        display(run)
    run.result()
    events = list(run.events())
    time.sleep(0.7)  # The view's last drawing must not fall into the next run.
    return events[-1].time - events[0].time

length(0.001, True, True)  # The first view imports anywidget.
rows = []
for seconds, alike in [(0.1, True), (0.1, False), (0.01, False)]:
    pairs = [[length(seconds, alike, shown) for shown in (False, True)] for _ in range(5)]
    rows.append([seconds, alike, *map(statistics.median, zip(*pairs))])
print(json.dumps(rows))
"""


@task
def work(name, inputs):
    return name


def dot_seconds(size):
    """Every node has a name of its own, so that nothing folds."""
    edges = [(n - step, n) for n in range(size) for step in (1, 7) if n >= step]
    graph = from_networkx(nx.DiGraph(edges), work)
    times = []
    for _ in range(5):
        began = time.process_time()
        graph.to_dot()
        times.append(time.process_time() - began)
    return min(times)


def live_rows():
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(IN_KERNEL)])
    with tempfile.TemporaryDirectory() as folder:
        NotebookClient(notebook, timeout=600, store_widget_state=False).execute(cwd=folder)
    return json.loads(next(o.text for o in notebook.cells[0].outputs if o.get("name") == "stdout"))


def main():
    print(f"Python {platform.python_version()}, {platform.machine()}, {os.cpu_count()} cores")
    per_node = {size: dot_seconds(size) / size for size in (1_000, 10_000, 20_000)}
    for size, seconds in per_node.items():
        print(f"DOT text, {size:>6,} nodes: {seconds * 1e6:.0f} us a node")
    print(f"cost per node, 10,000 to 1,000: {per_node[10_000] / per_node[1_000]:.2f}x")
    for seconds, alike, plain, shown in live_rows():
        boxes = "20 folded boxes" if alike else "1,000 boxes"
        print(
            f"1,000 tasks of {seconds * 1000:.0f} ms, {boxes}: {plain:.2f} s alone,"
            f" {shown:.2f} s with a live view, {shown / plain:.2f}x"
        )


if __name__ == "__main__":
    main()
