"""Seeded damage to text and data, tried under caps on time and memory.

DAGFLOW_TEST_FUZZ sets the number of trials. For a long campaign, also give `--timeout 0`.
"""

import copy
import os
import random
import re
import resource
import signal
import traceback
import warnings
from contextlib import contextmanager
from pathlib import Path

from dagflow import DagflowError

SAMPLES = Path(__file__).parents[1] / "samples"
CPU_SECONDS = 20  # For one input: hundreds of times what any needs, so only a runaway meets it.
SPARE_BYTES = 1 << 30

PIECES = [
    *"{}[]:,\"'\\#&*!|>%@`-?~= \t\n\r\0\x1b\x85\xa0\u2028\ufeff\ud800：值🌊²",
    *("\\ud800", "\\u0000", "\\U00110000", "\\x", "/*", "//", "```", "```yaml\n", "<think>"),
    *("\n---\n", "&a ", "*a", "<<: ", "!!binary ", "? ", "null", "true", "NaN", "Infinity"),
    *("-1", "0", "1e999", ".inf", "9" * 30, "9" * 5000, "[" * 3000, '{"a":' * 3000, "x" * 5000),
]
VALUES = [
    *(None, True, False, 0, -1, 2, 1.5, 10**30, 10**400, 1e300, float("inf"), float("nan")),
    *("", " ", "x", "-1", "nan", "inf", "9" * 30, "\0", "\ud800", "http://[", "x" * 5000),
    *([], [None], [[]], ["x"], [1], [{}], {}, {"": None}, {"x": {"x": []}}),
]


def spoil_text(chance, text):
    """Insert, drop, replace or repeat a few words or lines, or cut the text off."""
    for _ in range(chance.randint(1, 3)):
        parts = re.findall(chance.choice([r"\w+|\W", r"\w+|\W", r".*\n|.+"]), text) or [""]
        at, other = chance.randrange(len(parts)), chance.choice(parts)
        piece, part = chance.choice(PIECES), parts[at]
        parts[at] = chance.choice([piece + part, piece + part, piece, "", other, other + part])
        text = "".join(parts if chance.random() < 0.95 else parts[:at])
    return text


def places(data):
    keys = data if isinstance(data, dict) else range(len(data)) if isinstance(data, list) else ()
    for key in keys:
        yield data, key
        yield from places(data[key])


def spoil_data(chance, data, donor=None):
    """Drop an item, or give it an odd value or one from elsewhere in the data or in `donor`."""
    data = copy.deepcopy(data)
    for _ in range(chance.randint(1, 2)):
        if not (found := list(places(data))):
            break
        holder, key = chance.choice(found)
        source, its_key = chance.choice(list(places(donor)) if donor else found)
        roll = chance.random()
        if roll < 0.2:
            del holder[key]
        else:
            holder[key] = copy.deepcopy(source[its_key] if roll < 0.5 else chance.choice(VALUES))
    return data


def encoded(text):
    return text.encode(errors="surrogatepass")


class Runaway(BaseException):
    pass


def _stop(*_):
    raise Runaway


@contextmanager
def _capped():
    limits, pages = resource.getrlimit(resource.RLIMIT_DATA), Path("/proc/self/statm")
    handler = signal.signal(signal.SIGPROF, _stop)
    signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
    if pages.exists() and limits[0] == resource.RLIM_INFINITY:
        used = int(pages.read_text().split()[5]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_DATA, (used + SPARE_BYTES, limits[1]))
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, handler)
        resource.setrlimit(resource.RLIMIT_DATA, limits)


def campaign(trials, make, attempt):
    """Each input that `make(chance)` gives must get a result from `attempt`, or our own error."""
    faults, outcomes = {}, set()
    for seed in range(int(os.environ.get("DAGFLOW_TEST_FUZZ", trials))):
        given = make(random.Random(seed))
        try:
            with _capped(), warnings.catch_warnings(action="ignore"):
                attempt(given)
            outcomes.add("result")
        except DagflowError:
            outcomes.add("refusal")
        except (Exception, Runaway) as error:
            frames = traceback.extract_tb(error.__traceback__)
            last = next((f for f in reversed(frames) if "/dagflow/" in f.filename), frames[-1])
            place = f"{type(error).__name__} at {Path(last.filename).name}:{last.lineno}"
            faults.setdefault(place, f"seed {seed}: {place}: {error!s:.200}")
    assert not faults, "\n".join(faults.values())
    assert outcomes == {"result", "refusal"}, "the damage is too light or too heavy to show much"
