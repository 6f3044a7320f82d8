"""Retry, fallback, cascade and a partial answer, in one picture. The sources are scripted.

dagflow run --graph graphs/sources.py --render sources.svg
"""

from dagflow import Message, Outcome, Retry, current, settle, task


@task(retry=Retry(2, backoff=0.05))
async def news() -> str:
    if current().attempt == 1:
        raise ConnectionError("reset by peer")
    return "news: a spring tide is due"


@task
async def gauge_archive() -> str:
    return "gauge: 4.1 m, as of yesterday"


@task(fallback=gauge_archive)
async def gauge() -> str:
    raise TimeoutError("the gauge does not answer")


@task
async def satellite() -> str:
    raise ConnectionError("the service is down")


@task
async def read_image(image: str) -> str:
    return f"image: {image}"


@task
async def report(outcomes: list[Outcome[str]]) -> Message:
    missing = [outcome.id for outcome in outcomes if not outcome.ok]
    found = "\n".join(outcome.value for outcome in outcomes if outcome.ok)
    return Message(content=found, partial=bool(missing), missing=missing)


graph = report(settle([news(), gauge(), read_image(satellite())], need=2))
