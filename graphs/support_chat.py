"""A shop's chat: a thread, memory, deps, a guardrail and a refund that a person approves.

chat="dagflow run --graph graphs/support_chat.py --deps graphs/support_chat.py --user ada"
$chat "Remember that I like email."            # scripted; add --model NAME for a real one
$chat "Please refund order 1001." --id refund
dagflow approve refund && dagflow resume refund
dagflow threads ada/chat && dagflow memory ada
"""

import re
from dataclasses import dataclass

from dagflow import Agent, GraphError, Message, current, tool
from dagflow.models import FakeModel, ToolCall
from dagflow.workers import memory_tools

GOAL = "Please refund order 1001."
ORDERS = {"ada": {1001: "a router"}, "lin": {2001: "一台相机"}}  # In place of a database.


@dataclass(frozen=True)
class Customer:
    name: str
    orders: dict[int, str]


def deps(id, tags):
    """The tags stay with the run, so a refund acts for who asked, whoever approves it."""
    return Customer(tags["user"], ORDERS[tags["user"]])


def customer() -> Customer:
    if (deps := current().deps) is None:
        raise GraphError("this needs its customer: give --deps graphs/support_chat.py --user ada")
    return deps


def orders() -> dict[int, str]:
    """The customer's orders, by number."""
    return customer().orders


@tool(approve=True)
def refund(order: int) -> str:
    """Refund one of the customer's orders."""
    if order not in orders():
        raise LookupError(f"this customer has no order {order}")
    # A real one passes current().key to the payment service, so that no retry pays twice.
    return f"Refunded {orders()[order]} to {customer().name}."


def no_card_numbers(answer: Message):
    if re.search(r"(?:\d[ -]?){13,19}", answer.content):
        raise ValueError("never repeat a card number")


def script(request):
    """All that the scripted model says. It picks a tool by a word, and reads its result out."""
    last = request.messages[-1]
    said = last.content.lower()
    if last.role == "tool":
        return f"(scripted) {last.content}"
    if "never repeat" in said:
        return "(scripted) Please keep your card number to yourself."
    if found := re.search(r"refund.*?(\d+)", said):
        return ToolCall(name="refund", arguments={"order": int(found[1])})
    if said.startswith("remember"):
        return ToolCall(name="remember", arguments={"fact": last.content})
    if "about me" in said or "orders" in said:
        return ToolCall(name="recall" if "about me" in said else "orders", arguments={})
    return "(scripted) " + " | ".join(m.content for m in request.messages if m.role == "user")


SCRIPTED = FakeModel(script)


def graph(goal=GOAL, thread="chat", model=SCRIPTED):
    support = Agent(
        "support",
        "Help the customer with their orders. Remember what they ask you to.",
        model=model,
        tools=[orders, refund, *memory_tools(lambda deps: deps.name)],
        prepare=lambda request: customer() and request,
        check=no_card_numbers,
        on_reject="tell",
    )
    return support(goal, thread=thread)
