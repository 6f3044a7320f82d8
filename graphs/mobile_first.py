"""Mesh: technical, business and UX peers ask each other, and share what they know.

dagflow run --graph graphs/mobile_first.py                  # on the script below, with no model
dagflow run --graph graphs/mobile_first.py --model NAME     # on a real model
"""

from dagflow import Agent
from dagflow.models import FakeModel, ToolCall
from dagflow.patterns import mesh

GOAL = "Should we go from web to mobile first?"
PEERS = {
    "technical": "Judge what it takes to build.",
    "business": "Judge what it costs and earns.",
    "ux": "Judge what users need.",
}


def ask(peer, question):
    return ToolCall(name="ask_peer", arguments={"peer": peer, "question": question})


# Everything that the scripted model says is written here: for each question, turn by turn.
TURNS = {
    "Can we afford two apps?": [
        ask("technical", "Can one code base serve both?"),
        "(scripted) Yes, with one code base.",
    ],
    "Can one code base serve both?": ["(scripted) Most of it can."],
    "What do users do on phones?": [
        ToolCall(name="share", arguments={"topic": "phones", "text": "(scripted) Quick checks."}),
        "(scripted) They check and approve, but write on the web.",
    ],
}
LEAD = [
    [ask("business", "Can we afford two apps?"), ask("ux", "What do users do on phones?")],
    "(scripted) Build a small mobile app for checks, and keep writing on the web.",
]


def script(request):
    question = request.messages[1].content.splitlines()[-1]
    turn = sum(message.role == "assistant" for message in request.messages)
    return TURNS.get(question, LEAD)[turn]


SCRIPTED = FakeModel(script)


def graph(goal=GOAL, model=SCRIPTED):
    peers = [Agent(name, instructions, model=model) for name, instructions in PEERS.items()]
    return mesh(peers, max_asks=2, max_depth=2)(goal)
