"""Long agent loops and large teams, on a journal. The models are scripted."""

import gc
import os
import tempfile
import time
from collections.abc import Awaitable, Callable

_RESULT = 2000  # Characters in each tool result or reply.


def _text(number: int) -> str:
    return f"{number:08d} lorem ipsum" * (_RESULT // 20)


async def _cpu(work: Callable[[], Awaitable[object]]) -> float:
    gc.collect()
    start = time.process_time()
    await work()
    return time.process_time() - start


async def agent_loop(turns: int) -> list[float]:
    """CPU seconds with no journal, with one, and to resume at the last turn."""
    from dagflow import Agent, Paused, Run, approval, arun
    from dagflow.models import Message, Model, ToolCall

    async def look(number: int) -> str:
        """Look something up."""
        return _text(number)

    class Scripted(Model):
        async def complete(self, request):
            turn = (len(request.messages) - 1) // 2
            call = ToolCall(id=f"c{turn}", name="look", arguments={"number": turn})
            return Message(tool_calls=(call,)) if turn < self.turns else Message(content="done")

    def graph(turns: int):
        model = Scripted("scripted")
        model.turns = turns
        return Agent("a", model=model, tools=[look], max_turns=turns + 5)("Go.")

    async def until_paused(**options) -> None:
        try:
            await arun(approval(graph(turns)), **options)
        except Paused as paused:
            assert str(paused.run.waiting[0].value) == "done"

    async def plain(**options) -> None:
        assert str(await Run(graph(turns), **options).aresult()) == "done"

    with tempfile.TemporaryDirectory() as folder:
        journal = os.path.join(folder, "runs.db")
        for _ in range(2):
            await arun(graph(5), journal=journal, id="warm")
        seconds = [await _cpu(plain), await _cpu(lambda: plain(journal=journal))]
        await until_paused(journal=journal, id="r")
        return [*seconds, await _cpu(lambda: until_paused(journal=journal, id="r"))]


async def langgraph_loop(turns: int) -> list[float]:
    """CPU seconds for the same loop with `ToolNode`, `SqliteSaver` and sync durability."""
    from langchain_core.messages import AIMessage
    from langgraph.checkpoint.sqlite import SqliteSaver
    from langgraph.graph import START, MessagesState, StateGraph
    from langgraph.prebuilt import ToolNode, tools_condition

    def look(number: int) -> str:
        """Look something up."""
        return _text(number)

    async def loop(turns: int, saver: SqliteSaver) -> None:
        def model(state: MessagesState) -> dict:
            turn = (len(state["messages"]) - 1) // 2
            calls = [{"id": f"c{turn}", "name": "look", "args": {"number": turn}}]
            return {
                "messages": [AIMessage("", tool_calls=calls) if turn < turns else AIMessage("done")]
            }

        graph = StateGraph(MessagesState).add_node(model).add_node("tools", ToolNode([look]))
        graph.add_edge(START, "model").add_edge("tools", "model")
        graph.add_conditional_edges("model", tools_condition)
        config = {"configurable": {"thread_id": str(turns)}, "recursion_limit": 2 * turns + 5}
        state = graph.compile(saver).invoke({"messages": ["Go."]}, config, durability="sync")
        assert len(state["messages"]) == 2 * turns + 2

    with (
        tempfile.TemporaryDirectory() as folder,
        SqliteSaver.from_conn_string(os.path.join(folder, "runs.db")) as saver,
    ):
        await loop(5, saver)
        return [await _cpu(lambda: loop(turns, saver))]


async def team_journal(memory: str, size: int) -> list[float]:
    """Journal bytes a step for a chain of steps, and the most copies that it has of a result."""
    from dagflow import Agent, Plan, Step, Team, arun
    from dagflow.models import Message, Model, Usage

    class Scripted(Model):
        calls = 0

        async def complete(self, request):
            self.calls += 1
            ending = f"<end of {self.calls}>"  # A record shows the start of each prompt.
            return Message(content=_text(self.calls) + ending, usage=Usage(output_tokens=1))

    model = Scripted("scripted")
    steps = [Step(id=f"s{n}", prompt="Go.", needs=[f"s{n - 1}"] if n else []) for n in range(size)]
    team = Team([Agent("w", model=model)], model=model, memory=memory)
    with tempfile.TemporaryDirectory() as folder:
        journal = os.path.join(folder, "runs.db")
        await arun(team.execute(Plan(steps=steps)), journal=journal)
        with open(journal, "rb") as file:
            stored = file.read()
    copies = max(stored.count(b"<end of %d>" % n) for n in (1, size // 2, size, size + 1))
    return [len(stored) / size, copies]


async def compacted_loop(turns: int, context: int | None) -> list[float]:
    """Model calls in a context of 8,000 tokens ÷ the calls that the loop needs with no limit."""
    from dagflow import Agent, Run
    from dagflow.models import ContextOverflow, Message, Model, ToolCall

    async def look(number: int) -> str:
        """Look something up."""
        return _text(number)

    class Small(Model):
        calls = looks = 0

        async def complete(self, request):
            self.calls += 1  # A refused call counts too.
            if sum(len(message.content) for message in request.messages) > 4 * 8000:
                raise ContextOverflow("too long", 8000)
            if not request.tools or self.looks == turns:
                return Message(content=_text(0))
            self.looks += 1
            return Message(tool_calls=(ToolCall(name="look", arguments={"number": self.looks}),))

    model = Small("scripted", context=context)
    await Run(Agent("a", model=model, tools=[look], max_turns=turns + 5)("Go.")).aresult()
    assert model.looks == turns
    return [model.calls / (turns + 1)]


async def long_thread() -> list[float]:
    """CPU, then input tokens, for a thread's turns 941 to 1,000 ÷ for its turns 71 to 130.

    Sixty turns hold two whole rounds of summarising.
    """
    from dagflow import Agent, Run
    from dagflow.models import Message, Model

    class Scripted(Model):
        async def complete(self, request):
            return Message(content=_text(0))

    agent, costs = Agent("a", model=Scripted("scripted")), []
    with tempfile.TemporaryDirectory() as folder:
        for number in range(1000):
            start = time.process_time()
            turn = Run(agent(f"Question {number}", thread="t"), journal=os.path.join(folder, "j"))
            await turn.aresult()
            costs.append((time.process_time() - start, turn.usage.input_tokens))
    return [sum(each[940:]) / sum(each[70:130]) for each in zip(*costs, strict=True)]
