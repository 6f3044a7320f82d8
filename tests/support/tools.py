"""One call of a tool by a scripted model."""

from dagflow import Agent, run
from dagflow.models import FakeModel, ToolCall


def calling(arguments):
    """A model that calls its first tool, and then answers with what it was told."""

    def reply(request):
        if request.messages[-1].role == "tool":
            return request.prompt
        return ToolCall(name=request.tools[0].name, arguments=arguments)

    return FakeModel(reply)


def use(tool, text=None, /, **arguments):
    """What the model was offered, and what it was told. `text` is the arguments as JSON."""
    model = calling(text or arguments)
    told = run(Agent("clerk", model=model, tools=[tool])("Go."))
    return model.requests[0].tools[0], str(told)
