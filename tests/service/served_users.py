"""A replica behind a login that believes a header: `served_users.py JOURNAL PORT`."""

import sys

import anyio
import uvicorn

from dagflow import Agent, Team, approval, signal, task
from dagflow.cluster import User, app
from dagflow.models import FakeModel


async def login(request):
    name = request.headers.get("x-user") or request.cookies.get("user")
    return bool(name) and User(name, staff=name == "boss")


@task
async def forever():
    await anyio.sleep_forever()


def hosted(journal, **options):
    model = FakeModel(lambda r: "+".join(m.content for m in r.messages if m.role == "user"))
    graphs = {"chat": (chat := Agent("chat", model=model)), "forever": forever}
    graphs["asking"] = lambda: [approval("secret"), signal("go")]
    team = Team([chat], model=model, planner=FakeModel(lambda _: 'a = chat("Go.")'))
    return app(team, graphs=graphs, journal=journal, login=login, grace=0, **options)


if __name__ == "__main__":
    uvicorn.run(hosted(sys.argv[1]), port=int(sys.argv[2]), log_level="warning")
