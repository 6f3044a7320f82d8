"""A tool whose calls wait for a person. Each call is a flow:

approval -> approved -> the tool's own node
"""

from __future__ import annotations

import json
from dataclasses import replace
from typing import Any

from dagflow._agents import prompts
from dagflow._agents.files import files_in
from dagflow._agents.text import complaint, to_data
from dagflow._agents.tools import Tool
from dagflow._graph import Flow, Node, Outcome
from dagflow._graph.internal import checked_approval, tolerate
from dagflow._history.files import captioned

EDITED = "$edited"


def with_approval(tool: Tool, key: str, *, direct: bool) -> Tool:
    def check(edit: Any) -> None:
        try:
            tool.check(to_data(edit))
        except ValueError as error:
            raise ValueError(complaint(error)) from None

    def ask(arguments: dict[str, Any]) -> Node[Any]:
        # As text, since a person may edit the approval's own dict in place.
        proposed = json.dumps(arguments, ensure_ascii=False)
        # A step may be handed whole files. What a model wrote is shown as it was written.
        shown = json.dumps(captioned(arguments), ensure_ascii=False) if direct else proposed
        question = f"Call {tool.name} with {shown}?"
        return on_answer(proposed, checked_approval(arguments, question, check, tool.parameters))

    def call(proposed: str, approved: dict[str, Any]) -> Any:
        arguments = to_data(approved)
        result = tool.wire(arguments)
        if _canonical(arguments) == _canonical(json.loads(proposed)):
            return result
        if direct:  # Other steps need the result itself, so the edit goes beside it.
            return {EDITED: arguments, "result": result}
        return on_edited(json.dumps(arguments, ensure_ascii=False), tolerate([result]))

    def tell(arguments: str, outcomes: list[Outcome[Any]]) -> Any:
        """The model hears of the edit whether the call went well or not."""
        (outcome,) = outcomes
        result = tool.show(outcome.value) if outcome.ok else tool.failure(outcome)
        text = prompts.EDITED.format(arguments=arguments, result=result)
        return [text, *map(to_data, files)] if (files := files_in(outcome.value)) else text

    gate: Flow[Any] = Flow(ask, name=tool.name, key=f"{key}.ask", role="tool")
    on_answer: Flow[Any] = Flow(call, name="approved", key=f"{key}.approved")
    on_edited: Flow[Any] = Flow(tell, name="edited", key=f"{key}.edited")

    def wire(arguments: dict[str, Any]) -> Node[Any]:
        tool.check(arguments)
        return gate(arguments)

    return replace(tool, wire=wire, written=[tool.written, "approve"])


def _canonical(arguments: dict[str, Any]) -> str:
    return json.dumps(arguments, sort_keys=True)
