"""Four independent 3-second jobs, then a join: about 3 seconds, not 12. No model is needed.

dagflow run --graph graphs/four_jobs.py
"""

import anyio

from dagflow import task


@task(estimate=3)
async def work(topic: str) -> str:
    await anyio.sleep(3)
    return f"{topic} done"


@task(estimate=0)
async def join(results: list[str]) -> str:
    return ", ".join(results)


topics = ["search", "analyze", "code", "review"]
graph = join([work.options(name=topic)(topic) for topic in topics])
