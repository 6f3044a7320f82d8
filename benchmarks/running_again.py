"""Cache hits and tables, beside joblib, pandas and Arrow: `python -m benchmarks.running_again`."""

import statistics
import tempfile
import time

import joblib
import numpy as np
import pandas as pd
import pyarrow as pa

from dagflow import run, task

CALLS = 1000


def seconds(work) -> float:
    began = time.process_time()
    work()
    return time.process_time() - began


def compare(load: str, ours, theirs) -> None:
    ours(), theirs()
    pairs = [(seconds(ours), seconds(theirs)) for _ in range(5)]
    times = (f"{statistics.median(each) * 1000:.0f}" for each in zip(*pairs, strict=True))
    ratio = statistics.median(a / b for a, b in pairs)
    print(f"| {load} | {' | '.join(times)} | {ratio:.2f} |", flush=True)


async def rows(table) -> int:
    return len(table)


async def square(n: int) -> int:
    return n * n


def plain_square(n: int) -> int:
    return n * n


def main(folder: str) -> None:
    journal, chance = f"{folder}/runs.db", np.random.default_rng(0)
    table = pd.DataFrame(chance.random((1_000_000, 10)), columns=[*"abcdefghij"])
    counted, squared = task(rows, cache=True), task(square, cache=True)
    remembered = joblib.Memory(folder, verbose=0).cache(plain_square)

    def store_and_read() -> None:
        table.iloc[0, 0] += 1  # Or it would be stored already.
        run(task(lambda: table, name="give")(), journal=journal)

    def with_arrow() -> None:
        arrow = pa.Table.from_pandas(table)
        with pa.ipc.new_file(f"{folder}/table", arrow.schema) as file:
            file.write_table(arrow)
        pa.ipc.open_file(f"{folder}/table").read_pandas()

    print("| Load | dagflow, CPU ms | Beside | Ratio |\n|---|---|---|---|")
    for where, place in [("in memory", None), ("in a journal", journal)]:
        compare(
            f"A hit on an 80 MB table, {where} ÷ pandas' hash",
            lambda place=place: run(counted(table), journal=place),
            lambda: pd.util.hash_pandas_object(table),
        )
        compare(
            f"{CALLS:,} hits on a number, {where} ÷ `joblib.Memory`",
            lambda place=place: run([*map(squared, range(CALLS))], journal=place),
            lambda: [*map(remembered, range(CALLS))],
        )
    compare("Storing that table and reading it ÷ Arrow's file", store_and_read, with_arrow)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(folder)
