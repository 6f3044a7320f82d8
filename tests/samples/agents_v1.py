"""The programs behind agents-v1.db and agents-recording-v1.jsonl. They must never change.

`freeze_v1.py` ran them under commit ffe5d16. For the journal, each ran in a process of its own,
one task at a time, and died by `os._exit` inside the call that `KILLED_AT` names. For the
recording, each ran to its end.

They use only public names. A scripted model picks its reply by text that is written here, and
never by the wording of the library's prompts.
"""

import json
from pathlib import Path

import anyio
from pydantic import BaseModel

from dagflow import Agent, Message, Outcome, Plan, Step, Team, approval, flow, settle, task
from dagflow.models import FakeModel, ToolCall
from dagflow.patterns import best_of, handoffs, mesh, parallel, synthesize
from dagflow.workers import coder, researcher, reviewer

NOTES = Path(__file__).with_name("notes")


class Stage:
    """Makes the scripted models, and lists the calls that they and the tools get."""

    def __init__(self):
        self.calls = []

    async def called(self, label):
        self.calls.append(label)

    def model(self, who, *turns, kind=FakeModel, **options):
        """Each turn is a reply, then the texts that call for it. The last that fits is given."""

        async def script(request):
            seen = "\n".join(
                text
                for message in request.messages
                for text in (message.content, *(f"<{call.id}>" for call in message.tool_calls))
            )
            fits = [n for n, (_, *cues) in enumerate(turns) if all(cue in seen for cue in cues)]
            assert fits, f"{who} has no reply to: {seen}"
            await self.called(f"{who} {fits[-1] + 1}")
            return turns[fits[-1]][0]

        return kind(script, **options)

    def agent(self, name, *turns, **options):
        return Agent(name, f"You are the {name}.", model=self.model(name, *turns), **options)

    def tool(self):
        async def height(port: str) -> dict:
            """The height of the tide."""
            await self.called(f"height {port}")
            if port == "Atlantis":
                raise LookupError("no such port")
            return {"port": port, "metres": len(port)}

        return height


def call(id, name, **arguments):
    return ToolCall(id=id, name=name, arguments=arguments)


def step(id, *needs, worker=None, **more):
    return {"id": id, "prompt": f"Do the {id} job.", "needs": needs, "worker": worker or id, **more}


def plan(*steps):
    return json.dumps({"steps": steps})


def tool_user(stage):
    ports = [call("b", "height", port="Cork"), call("c", "height", port="Atlantis")]
    agent = stage.agent(
        "pilot",
        (call("a", "height", port="Brest"), "Which port?", "A deep keel.", "Ahoy."),
        ([*ports, call("d", "height", port="Santander")], '"metres": 5'),
        ("Santander.", '"metres": 4', '"metres": 5', '"metres": 9', "no such port"),
        tools=[stage.tool()],
    )
    history = [Message(role="user", content="Hello."), Message(content="Ahoy.")]
    return agent("Which port?", {"boat": "A deep keel."}, history=history)


def clumsy(stage):
    agent = stage.agent(
        "novice",
        ([call("a", "depth"), call("b", "height", harbour="Cork")], "How high?"),
        ("<tool_call>height of Cork", "<b>"),
        (call("c", "height", port="Cork"), "height of Cork"),
        ("Four metres.", '"metres": 4'),
        tools=[stage.tool()],
    )
    return agent("How high?")


class Tide(BaseModel):
    port: str
    metres: int


def typed(stage):
    agent = stage.agent(
        "gauge",
        (Message(content='{"port": "Br', partial=True), "Measure Brest."),
        ({"port": "Brest", "metres": "plenty"}, '{"port": "Br'),
        ({"port": "Brest", "metres": 5}, "plenty"),
        output=Tide,
    )
    return agent("Measure Brest.")


def condensed(stage):
    model = stage.model(
        "reader",
        ("First half.", "ebb ebb"),
        ("Second half.", "and so it ends"),
        ("It ebbs.", "You read logs.", "First half.", "Second half."),
        context=1000,
    )
    log = "ebb " * 800 + "and so it ends"
    return Agent("reader", "You read logs.", model=model)("What happens?", {"log": log})


def team(memory):
    def build(stage):
        goal = f"Plan a voyage by {memory}."
        steps = [
            step("survey"),
            step("gossip", optional=True),
            step("poll", "survey", votes=3),
            step("chart", "poll", "gossip"),
        ]
        earlier = [] if memory == "messages" else ["Five metres."]
        workers = [
            stage.agent(
                "survey",
                (call("a", "height", port="Brest"), "Do the survey job."),
                ("Five metres.", '"metres": 5'),
                tools=[stage.tool()],
                skills=["measure"],
            ),
            task(gossip),
            stage.agent("poll", ("Sail.", "Do the poll job.", "Five metres.")),
            stage.agent(
                "chart",
                (call("b", "height", port="Cork"), "Do the chart job.", "Sail.", *earlier),
                ("To Cork.", '"metres": 4'),
                tools=[stage.tool()],
            ),
        ]
        planner = stage.model(
            "planner", (plan(step("survey", "nowhere")), goal), (plan(*steps), '["nowhere"]')
        )
        merger = stage.model("merger", ("Sail to Cork.", goal, "Five metres.", "To Cork."))
        crew = Team(workers, planner=planner, aggregator=merger, memory=memory)
        return crew(goal, {"season": "Spring."})

    return build


async def gossip(prompt: str, context: dict) -> str:
    """Hears rumours."""
    raise ConnectionError("the tavern is shut")


def pair(stage, goal, planner, *others, **options):
    workers = [
        stage.agent("load", ("Loaded.", "Do the load job.")),
        stage.agent("sail", ("Sailed.", "Do the sail job.", "Loaded.")),
        *others,
    ]
    merger = stage.model("merger", ("Delivered.", goal, "Loaded.", "Sailed."))
    return Team(workers, planner=planner, aggregator=merger, **options)(goal)


def streamed(stage):
    planner = stage.model("planner", (plan(step("load"), step("sail", "load")), "Ship tea."))
    return pair(stage, "Ship tea.", planner, stream=True)


class Stalling(FakeModel):
    """Never finishes a reply that is not whole JSON."""

    async def complete(self, request):
        reply = await super().complete(request)
        if not reply.content.endswith("]}"):
            await anyio.sleep_forever()
        return reply


def half_streamed(stage):
    planner = stage.model(
        "planner",
        (plan(step("load"), step("sail", "load")).removesuffix("]}") + ", {", "Ship rum."),
        (plan(step("moor", "sail")), "Ship rum.", "Do the load job.", "Do the sail job."),
        kind=Stalling,
    )
    moor = stage.agent("moor", ("Moored.", "Do the moor job.", "Sailed."))
    return pair(stage, "Ship rum.", planner, moor, stream=True)


def replanned(stage):
    planner = stage.model(
        "planner",
        (plan(step("load"), step("fly", "load"), step("land", "fly", worker="fly")), "Ship salt."),
        (plan(step("sail", "load")), "Ship salt.", "There are no wings."),
    )
    fly = stage.agent("fly", ("REPLAN: There are no wings.", "Do the fly job."))
    return pair(stage, "Ship salt.", planner, fly, replans=1)


def research(stage):
    finding = {"topic": "Tides", "summary": "Twice a day.", "sources": ["tides.md"]}
    model = stage.model(
        "researcher",
        (call("a", "search_docs", query="zebra"), "come twice a day", "Mind the dates."),
        (call("b", "read_source", source="tides.md", part=1), "<a>"),
        ({"findings": [finding], "confidence": 8}, "<b>"),
    )
    return researcher(model, docs=NOTES, instructions="Mind the dates.")("When are the tides?")


BROKEN = "def mean(xs):\n    return sum(xs) // len(xs)\n"
MENDED = BROKEN.replace("//", "/")
TESTS = "from solution import mean\n\n\ndef test_mean():\n    assert mean([1, 2]) == 1.5\n"


def code(stage):
    model = stage.model(
        "coder",
        (f"```python\n{BROKEN}```", "Write mean."),
        (f"```python\n{BROKEN}```\n```python\n{TESTS}```", "sum(xs) //"),
        (f"```python\n{MENDED}```", "assert 1 == 1.5"),
    )
    return coder(model, allow_code=True)("Write mean.")


def review(stage):
    issue = {"severity": "warning", "line": 3, "message": "It rounds down."}
    verdict = {"issues": [issue], "suggestions": ["Divide."], "score": 4, "approved": False}
    model = stage.model("reviewer", ("Looks shaky.", "sum(xs)"), (verdict, "Looks shaky."))
    return reviewer(model)("Check this.", {"draft": f"```python\nimport os\n{BROKEN}```"})


def specialists(stage):
    goal = "Average the tides."
    steps = [step("researcher"), step("coder", "researcher"), step("reviewer", "coder")]
    verdict = {"issues": [], "suggestions": ["Ship it."], "score": 9, "approved": True}
    workers = [
        researcher(stage.model("researcher", ("Use the mean.", "Do the researcher job."))),
        coder(stage.model("coder", (f"```python\n{MENDED}```", "Use the mean."))),
        reviewer(stage.model("reviewer", (verdict, "sum(xs)"))),
    ]
    planner = stage.model("planner", (plan(*steps), goal))
    merger = stage.model("merger", ("Averaged.", goal, "sum(xs)", "Ship it."))
    return Team(workers, planner=planner, aggregator=merger)(goal)


def panel(stage):
    members = [
        stage.agent("optimist", ("Go now.", "Shall we go?")),
        task(gossip),
        stage.agent("pessimist", (Message(content="Wait for", partial=True), "Shall we go?")),
    ]
    chair = stage.model("chair", ("Go soon.", "Go now.", "Wait for", "the tavern is shut"))
    return parallel(members, aggregate=synthesize(chair))("Shall we go?")


def contest(stage):
    poets = [stage.agent(name, (f"The {name} sea.", "Name it.")) for name in ("grey", "green")]
    judge = stage.model(
        "judge",
        ({"winner": "mauve"}, "The grey sea.", "The green sea."),
        ({"reason": "Brighter.", "winner": "green"}, "mauve"),
    )
    return parallel(poets, aggregate=best_of(judge))("Name it.")


def peers(stage):
    captain = stage.agent(
        "captain",
        (call("a", "share", topic="wind", text="Westerly."), "When do we leave?"),
        (call("b", "ask_peer", peer="mate", question="Is she ready?"), "<a>"),
        (call("c", "broadcast", question="Any objection?"), "She is ready."),
        ("At dawn.", "None from me.", "Breakfast first."),
    )
    mate = stage.agent(
        "mate",
        (call("d", "share", topic="hull", text="Sound."), "Is she ready?", "Westerly."),
        ("She is ready.", "<d>"),
        ("None from me.", "Any objection?"),
    )
    cook = stage.agent("cook", ("Breakfast first.", "Any objection?", "Sound."))
    return mesh([captain, mate, cook], max_depth=1)("When do we leave?")


def desk(stage):
    twice = [call(id, "transfer_to_harbour", reason="A berth.") for id in "ab"]
    front = stage.agent("front", (twice, "I need a berth."))
    harbour = stage.agent("harbour", (call("c", "transfer_to_tides", reason="Depth."), "<a>"))
    tides = stage.agent(
        "tides",
        (call("d", "height", port="Cork"), "I need a berth.", "<c>"),
        ("Berth four.", '"metres": 4'),
        tools=[stage.tool()],
    )
    return handoffs({front: [harbour], harbour: [tides], tides: [front]})("I need a berth.")


def by_hand(stage):
    """The user's own tasks and flows take the library's values as arguments."""
    scribe = stage.agent("scribe", ("A draft.", "Draft it."))
    clerk = stage.agent("clerk", ("Filed.", "File A draft."))
    crew = Team([clerk], model=stage.model("unused"))

    @task
    async def stamp(note: Message, todo: Plan, outcomes: list[Outcome[Message]]) -> str:
        await stage.called("stamp")
        return f"{note.content} {len(todo.steps)} {[outcome.ok for outcome in outcomes]}"

    @task
    async def post(stamped: str, filed: Message, note: Message) -> str:
        await stage.called("post")
        return f"{stamped} {filed.content} {note.content}"

    @flow
    def prepare(outcomes):
        note = outcomes[0].value
        todo = Plan(goal="Keep it.", steps=[Step(id="file", prompt=f"File {note.content}")])
        return send(stamp(note, todo, outcomes), note, todo)

    @flow
    def send(stamped, note, todo):
        return post(stamped, crew.execute(approval(todo, "File it?")), note)

    return prepare(settle([scribe("Draft it."), task(gossip)("Any news?", {})]))


PROGRAMS = {
    "agent in a turn": tool_user,
    "agent in a tool": tool_user,
    "clumsy agent": clumsy,
    "typed agent": typed,
    "condensed input": condensed,
    "messages team": team("messages"),
    "blackboard team": team("blackboard"),
    "conversation team": team("conversation"),
    "team in a repair": team("messages"),
    "team in its merge": team("blackboard"),
    "streamed plan": streamed,
    "half-streamed plan": half_streamed,
    "in a replan": replanned,
    "after a replan": replanned,
    "researcher": research,
    "coder": code,
    "reviewer": review,
    "specialists": specialists,
    "panel": panel,
    "contest": contest,
    "mesh": peers,
    "handoffs": desk,
    "paused": by_hand,
    "finished": team("conversation"),
}

# The call that each died in, and which of the calls with that label it was.
KILLED_AT = {
    "agent in a turn": ("pilot 2", 1),
    "agent in a tool": ("height Santander", 1),
    "clumsy agent": ("height Cork", 1),
    "typed agent": ("gauge 3", 1),
    "condensed input": ("reader 2", 1),
    "messages team": ("chart 2", 1),
    "blackboard team": ("height Cork", 1),
    "conversation team": ("poll 1", 2),
    "team in a repair": ("planner 2", 1),
    "team in its merge": ("merger 1", 1),
    "streamed plan": ("sail 1", 1),
    "half-streamed plan": ("sail 1", 1),
    "in a replan": ("planner 2", 1),
    "after a replan": ("sail 1", 1),
    "researcher": ("researcher 3", 1),
    "coder": ("coder 3", 1),
    "reviewer": ("reviewer 2", 1),
    "specialists": ("reviewer 1", 1),
    "panel": ("pessimist 1", 1),
    "contest": ("judge 2", 1),
    "mesh": ("cook 1", 1),
    "handoffs": ("tides 2", 1),
}

RECORDED = [
    "agent in a turn",
    "clumsy agent",
    "typed agent",
    "condensed input",
    "messages team",
    "blackboard team",
    "conversation team",
    "streamed plan",
    "after a replan",
    "researcher",
    "coder",
    "reviewer",
    "specialists",
    "panel",
    "contest",
    "mesh",
    "handoffs",
]
