"""Runs dagflow beside its peers, and prints Markdown tables. See docs/performance.md."""

import argparse
import asyncio
import itertools
import json
import operator
import os
import platform
import statistics
import subprocess
import sys
import threading
from collections.abc import Iterable
from pathlib import Path

from benchmarks import agents, long_runs, probes
from benchmarks.engines import ENGINES, PEERS

SHAPES = ("chain", "fan", "layered")
PATIENCE = 90  # Seconds for one engine on one graph.
Samples = list[float]
figures: dict[str, dict[str, Samples]] = {}  # For the plot.


def measure(probe: str, *args: object, patience: float | None = None) -> Samples:
    """In a fresh process, so that no engine pays for another's garbage. Empty if too slow."""
    command = [sys.executable, "-m", "benchmarks", "--probe", json.dumps([probe, *args])]
    try:
        output = subprocess.check_output(command, timeout=patience)
    except subprocess.TimeoutExpired:
        return []
    return json.loads(output.splitlines()[-1])


def median(samples: Samples) -> float:
    return statistics.median(samples) if samples else float("inf")


def spread(samples: Samples, digits: int = 2) -> str:
    if not samples:
        return f"over {PATIENCE} s"
    middle, low, high = (f"{n:,.{digits}f}" for n in (median(samples), min(samples), max(samples)))
    return f"{middle} ({low}–{high})" if len(samples) > 1 else middle


def table(header: Iterable[str], rows: Iterable[Iterable[str]]) -> None:
    header = list(header)
    for cells in [header, ["---"] * len(header), *rows]:
        print("|", " | ".join(cells), "|")
    print(flush=True)


def length(_: argparse.Namespace) -> None:
    found = figures["Time ÷ critical path"] = {name: measure("length", name) for name in ENGINES}
    table(["Engine", "Time ÷ critical path"], [(n, spread(s, 3)) for n, s in found.items()])
    rows = [(kind, spread(measure("limited", kind), 3)) for kind in ("true", "rough", "none")]
    table(["Estimates", "Time ÷ bound, at limit 8"], rows)
    table(["Predicted ÷ real"], [[spread(measure("predicted"), 3)]])


def workflows(options: argparse.Namespace) -> None:
    if options.workflows is None:
        return print("Skipped: give --workflows FOLDER, of real workflows as JSON.\n")
    found = {limit: measure("learned", options.workflows, limit) for limit in (4, 16)}
    rows = [(str(limit), f"{statistics.fmean(s):.3f}", spread(s, 3)) for limit, s in found.items()]
    table(["Limit", "Second run ÷ first come, mean", "Median (range)"], rows)


def overhead(options: argparse.Namespace) -> None:
    for size in options.sizes:
        found: dict[str, list[Samples]] = {name: [[] for _ in SHAPES] for name in ENGINES}
        # A shared machine's speed drifts, so the engines take turns where that is affordable.
        for _ in range(5 if size <= 1000 else 1):
            for name, (k, shape) in itertools.product(ENGINES, enumerate(SHAPES)):
                repeats = 2 if size <= 1000 else 7
                found[name][k] += measure(
                    "cost", name, shape, size, False, repeats, patience=PATIENCE
                )
        figures.setdefault(
            f"CPU µs a node, layered, {options.sizes[0]:,} nodes",
            {n: s[2] for n, s in found.items()},
        )
        rows = [[name, *(spread(s, 0) for s in samples)] for name, samples in found.items()]
        for label, others in (("fastest peer", PEERS), ("faster LangGraph", PEERS[-2:])):
            best = [min(median(found[name][k]) for name in others) for k in range(len(SHAPES))]
            ratios = [
                median(ours) / theirs for ours, theirs in zip(found["dagflow"], best, strict=True)
            ]
            rows.append([f"**dagflow ÷ {label}**", *(f"{ratio:.3f}" for ratio in ratios)])
        table([f"CPU µs a node, {size:,} nodes", *SHAPES], rows)


def journal(options: argparse.Namespace) -> None:
    for size in options.sizes:
        ours, theirs = (
            [measure("cost", name, shape, size, True, patience=PATIENCE) for shape in SHAPES]
            for name in ("dagflow", "LangGraph")
        )
        ratios = [
            f"{median(a) / median(b):.3f}"
            if b
            else f"under {median(a) * size / PATIENCE / 1e6:.3f}"
            for a, b in zip(ours, theirs, strict=True)
        ]
        rows = [
            ["dagflow", *(spread(s, 0) for s in ours)],
            ["LangGraph", *(spread(s, 0) for s in theirs)],
            ["**dagflow ÷ LangGraph**", *ratios],
        ]
        table([f"Journaled, µs a node, {size:,} nodes", *SHAPES], rows)
    table(
        ["Resume ÷ run", *SHAPES],
        [["10,000 nodes", *(spread(measure("resumed", s)) for s in SHAPES)]],
    )


def scale(_: argparse.Namespace) -> None:
    rows = []
    for shape in SHAPES:
        small, large = (measure("cost", "dagflow", shape, size) for size in (1000, 100_000))
        bare = [median(measure("uncollected", shape, size)) for size in (1000, 100_000)]
        peak = spread(measure("memory", shape, 100_000), 0)
        rows.append(
            [
                shape,
                spread(small, 1),
                spread(large, 1),
                f"{median(large) / median(small):.2f}",
                f"{bare[1] / bare[0]:.2f}",
                peak,
            ]
        )
    header = ["Graph", "µs at 1,000", "µs at 100,000", "Ratio", "With the collector off"]
    table([*header, "Peak bytes a node"], rows)


def teams(_: argparse.Namespace) -> None:
    (*plain, calls), (*hedged, more_calls) = (measure("hedged", hedge) for hedge in (False, True))
    tails = [statistics.quantiles(seconds, n=20)[-1] for seconds in (plain, hedged)]
    rows = [
        ("500 agent steps ÷ the bare client, CPU", spread(measure("steps"))),
        ("200 rate-limited calls ÷ the least possible, time", spread(measure("rate_limited"))),
        ("2,000 calls waiting on a budget ÷ with none, CPU", spread(measure("budgeted"))),
        ("Unstreamed ÷ streamed plan, time", spread(measure("streamed"))),
        ("Hedged ÷ plain, 95th percentile", f"{tails[1] / tails[0]:.2f}"),
        ("Hedged ÷ plain, calls", f"{more_calls / calls:.3f}"),
    ]
    table(["Measure", "Ratio"], rows)


def loops(_: argparse.Namespace) -> None:
    rounds = [
        [*measure("agent_loop", 200), *measure("langgraph_loop", 200), *measure("agent_loop", 1000)]
        for _ in range(5)
    ]
    plain, journaled, resumed, peer, long_plain, long, long_resumed = map(
        list, zip(*rounds, strict=True)
    )
    table(
        ["CPU seconds", "No journal", "Journal", "Resume", "LangGraph"],
        [
            ["200 turns", *map(spread, (plain, journaled, resumed, peer))],
            ["1,000 turns", *map(spread, (long_plain, long, long_resumed)), ""],
        ],
    )
    ratios = {
        "Journal ÷ LangGraph, 200 turns": (journaled, peer),
        "Journal ÷ no journal, 200 turns": (journaled, plain),
        "1,000 ÷ 200 turns, journal": (long, journaled),
        "Resuming ÷ running, 1,000 turns": (long_resumed, long),
    }
    rows = [(name, spread([*map(operator.truediv, *pair)])) for name, pair in ratios.items()]
    table(["Measure", "Ratio"], rows)


def conversations(_: argparse.Namespace) -> None:
    cpu, tokens = map(list, zip(*(measure("long_thread") for _ in range(5)), strict=True))
    rows = [
        (
            "Calls for 200 turns in 8,000 tokens ÷ with no limit",
            measure("compacted_loop", 200, 8000),
        ),
        (
            "The same, where only its refusals show the context",
            measure("compacted_loop", 200, None),
        ),
        ("A thread's last turns ÷ those about its hundredth, CPU", cpu),
        ("The same, input tokens", tokens),
    ]
    table(["Measure", "Ratio"], [(name, spread(samples)) for name, samples in rows])


def memory(_: argparse.Namespace) -> None:
    rows = []
    for style in ("messages", "blackboard", "conversation"):
        (small, _), (large, copies) = (measure("team_journal", style, n) for n in (200, 600))
        rows.append([style, f"{small:,.0f}", f"{large:,.0f}", f"{large / small:.2f}", str(copies)])
    table(["Memory", "Bytes a step at 200", "At 600", "Ratio", "Copies of a result"], rows)


def imports(_: argparse.Namespace) -> None:
    script = "import time; t = time.process_time(); {}; print(time.process_time() - t)"
    env = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    lines = ("from dagflow import Run, task", "from langgraph.graph import StateGraph")
    found: dict[str, Samples] = {line: [] for line in lines}
    for _round in range(8):
        for line, samples in found.items():
            command = [sys.executable, "-c", script.format(line)]
            samples.append(1000 * float(subprocess.check_output(command, env=env)))
    ours, theirs = (samples[1:] for samples in found.values())  # The first writes the bytecode.
    rows = zip((f"`{line}`" for line in lines), (spread(ours, 0), spread(theirs, 0)), strict=True)
    table(["Import", "CPU ms"], [*rows, ("**Ratio**", f"{median(ours) / median(theirs):.2f}")])


def plot(path: Path) -> None:
    import matplotlib.pyplot as plt

    figure, axes = plt.subplots(1, len(figures), figsize=(5.5 * len(figures), 3.2), squeeze=False)
    for axis, (title, found) in zip(axes[0], figures.items(), strict=True):
        found = {name: samples for name, samples in reversed(found.items()) if samples}
        middles = [median(samples) for samples in found.values()]
        ranges = [[abs(end(s) - median(s)) for s in found.values()] for end in (min, max)]
        colours = ["#23874e" if name == "dagflow" else "#97a3b6" for name in found]
        bars = axis.barh(list(found), middles, xerr=ranges, color=colours, ecolor="#566176")
        axis.bar_label(bars, [f"{m:,.{2 if m < 5 else 0}f}" for m in middles], padding=4)
        axis.set_title(f"{title} (lower is better)", loc="left", fontsize=10)
        axis.spines[["top", "right"]].set_visible(False)
        axis.margins(x=0.15)
    figure.tight_layout()
    figure.savefig(path, dpi=130)


def probe(name: str, *args: object) -> None:
    # Hamilton recurses on a graph's depth.
    sys.setrecursionlimit(1_000_000)
    threading.stack_size(1 << 29 if args[:1] == ("Hamilton",) else 0)
    function = next(filter(None, (getattr(m, name, None) for m in (probes, agents, long_runs))))
    found = []
    thread = threading.Thread(target=lambda: found.append(asyncio.run(function(*args))))
    thread.start()
    thread.join()
    print(json.dumps(found[0]))


def main() -> None:
    graphs = (length, workflows, overhead, journal, scale)
    parts = {p.__name__: p for p in (*graphs, teams, loops, conversations, memory, imports)}
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; default: all")
    parser.add_argument("--sizes", type=int, nargs="+", default=[1000, 10_000])
    parser.add_argument("--workflows", help="a folder of JSON files with `deps` and `seconds`")
    parser.add_argument("--plot", type=Path, help="a PNG or SVG file to write")
    parser.add_argument("--probe", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.probe:
        return probe(*json.loads(options.probe))
    if unknown := set(options.parts) - parts.keys():
        parser.error(f"there is no part {min(unknown)!r}")
    print(f"Python {platform.python_version()}, {os.cpu_count()} cores. Median (range).\n")
    for name in options.parts or parts:
        parts[name](options)
    if options.plot and figures:
        plot(options.plot)


if __name__ == "__main__":
    main()
