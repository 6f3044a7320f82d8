"""Code that blocks the event loop is named while it does so."""

import asyncio
import logging
import threading

import pytest

from dagflow import arun, flow, run, task
from dagflow._concurrency import watchdog


@pytest.fixture
def warned(caplog, monkeypatch):
    """Set once a warning has been logged."""
    event = threading.Event()
    monkeypatch.setattr(watchdog, "_LOOK_SECONDS", 0.02)
    monkeypatch.setattr(watchdog.watchdog, "_reported", set())
    monkeypatch.setattr(caplog.handler, "filter", lambda record: event.set() or True)
    caplog.set_level(logging.WARNING)
    return event


@pytest.mark.anyio
async def test_an_async_task_is_named_with_its_line(warned, caplog):
    @task
    async def hog():
        return warned.wait(10)

    assert await arun(hog())
    assert "node 'hog' has blocked the event loop" in caplog.text
    assert f"{__file__}, line" in caplog.text


def test_so_are_a_subtask_and_a_flow(warned, caplog):
    async def inner():
        return warned.wait(10)

    @task
    async def parent():
        return await asyncio.create_task(inner())

    @flow
    def slow_flow(first):
        warned.clear()
        return first and warned.wait(10)

    assert run(slow_flow(parent()))
    assert [record.args[0] for record in caplog.records] == ["parent", "slow_flow"]


def test_waiting_in_a_thread_or_with_await_is_not(warned):
    @task
    def plain():
        return warned.wait(0.6)

    assert run([plain(), task(asyncio.sleep)(0.6, False)]) == [False, False]
