"""Reports a queue that no worker serves. This is workflow code: each look adds to the history."""

from __future__ import annotations

import functools
from contextlib import suppress
from datetime import timedelta

from temporalio import workflow

from dagflow.cluster._temporal.driver import Driver

_SUSPICIOUS = 5  # Seconds that a task is in flight before its queue is looked at.
_TRUSTED = 60  # Seconds for which a queue that was served is not looked at again.
_LONGEST_REST = 3600


async def watch_queues(driver: Driver) -> None:
    rest, reported, served_at = _TRUSTED, set[str](), dict[str, float]()
    while True:
        await workflow.wait_condition(lambda: bool(driver.flights))
        before, launched = set(driver.flights), driver.launched
        driver.heard_from.clear()
        await workflow.sleep(_SUSPICIOUS)
        silent = {flight.queue for id, flight in driver.flights.items() if id in before}
        silent -= driver.heard_from
        reported &= silent
        for queue in sorted(silent - reported):
            if workflow.time() - served_at.get(queue, 0) < _TRUSTED:
                continue
            if await workflow.execute_activity(
                "dagflow.is_served", queue, start_to_close_timeout=timedelta(seconds=10)
            ):
                served_at[queue] = workflow.time()
            else:
                reported.add(queue)
                driver.inbox.append(functools.partial(_report, driver, queue))
        rest = min(2 * rest, _LONGEST_REST) if driver.launched == launched else _TRUSTED
        with suppress(TimeoutError):  # While nothing new is launched, look less and less often.
            has_launched = functools.partial(_has_launched, driver, launched)
            await workflow.wait_condition(has_launched, timeout=rest)


def _has_launched(driver: Driver, before: int) -> bool:
    return driver.launched > before


def _report(driver: Driver, queue: str) -> None:
    if waiting := [flight.live for flight in driver.flights.values() if flight.queue == queue]:
        driver.execution.emit("unserved", waiting[0], {"queue": queue})
