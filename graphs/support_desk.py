"""Handoffs over two turns: front desk -> returns, then technical support -> a person.

dagflow run --graph graphs/support_desk.py --id chat     # scripted; add --model NAME for a real one
dagflow approve chat --value "Fixed, and your return is booked." && dagflow resume chat
"""

from dagflow import Agent, Message, flow
from dagflow.models import FakeModel, ToolCall
from dagflow.patterns import handoffs, person

GOAL = "Can I send back the router that I bought last week?"
FOLLOW_UP = "The form that you sent me to shows ERR_DEPLOY_123."

FRONT = "Greet the customer, and hand them to whoever can help."
RETURNS = "Handle returns and refunds."
TECH = "Solve technical faults. Hand a fault on our servers to a person."

# Everything that the scripted model says is written here.
SAYS = {
    FRONT: ToolCall(name="transfer_to_returns", arguments={"reason": "It is about a return."}),
    RETURNS: "(scripted) Yes. Please fill in the returns form.",
    TECH: ToolCall(name="transfer_to_person", arguments={"reason": "The fault is on our side."}),
}
SCRIPTED = FakeModel(lambda request: SAYS[request.messages[0].content])


def graph(goal=GOAL, model=SCRIPTED):
    front = Agent("front desk", FRONT, model=model)
    returns = Agent("returns", RETURNS, model=model, keywords=["refund", "退货"])
    tech = Agent("technical support", TECH, model=model, keywords=["err_", "error", "报错"])
    human = person()
    routes = {front: [returns, tech], returns: [tech], tech: [human]}
    desk = handoffs(routes, last=human, name="desk")

    @flow
    def second_turn(reply: Message):
        # The desk goes on with whoever gave `reply`, and every agent reads the first turn.
        return desk(FOLLOW_UP, history=[Message(role="user", content=goal), reply])

    return second_turn(desk(goal))
