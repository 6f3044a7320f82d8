"""What a client may ask for, and the graph that it becomes."""

from __future__ import annotations

import json
from base64 import b64decode
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from dagflow._engine.settings import MakeDeps, check_tags, check_user, with_user
from dagflow._errors import DagflowError, GraphError
from dagflow._graph import Node, Task
from dagflow._journal.listing import Launch
from dagflow._journal.threads import thread_of
from dagflow._launch.graph_file import instantiate, refuse_operators
from dagflow._launch.inputs import material_of
from dagflow._launch.job import Job
from dagflow._launch.parameters import origin_of
from dagflow._plans import Plan
from dagflow._prompting.history import message_of
from dagflow.models import Message
from dagflow.models._file import File


class Upload(BaseModel):
    """A text file, an image or a PDF. Its content shows which."""

    model_config = ConfigDict(extra="forbid")

    name: str = Field(min_length=1, max_length=255)
    base64: str

    def material(self) -> str | File:
        try:
            return material_of(b64decode(self.base64, validate=True), self.name, False)
        except DagflowError as error:
            raise GraphError(f"cannot use the file {self.name!r}: {error}") from None
        except ValueError:
            raise GraphError(f"the content of the file {self.name!r} is not base64") from None


class Submission(BaseModel):
    """A goal for the service's worker, a plan for its team, or a graph that it has registered."""

    model_config = ConfigDict(extra="forbid")

    goal: str | None = None
    plan: dict[str, Any] | list[Any] | None = Field(None, description="As in a plan file.")
    graph: str | None = Field(None, description="The name of a registered graph.")
    input: dict[str, Any] = Field({}, description="Keyword arguments for the graph.")
    context: dict[str, Any] | None = Field(None, description="Material for the goal, by label.")
    files: list[Upload | File] = Field(
        [], max_length=100, description="More material, each under its name."
    )
    history: list[Annotated[Message, BeforeValidator(message_of)]] = Field(
        [], description="The conversation so far. OpenAI's chat messages are read too."
    )
    thread: str | None = Field(None, description="A conversation that the service keeps.")
    tags: dict[str, str] = Field({}, description="To find the run by, and make its deps from.")
    user: str | None = Field(None, description="Whom it is for. A user's login sets this.")
    reuse: str | None = Field(None, description="A run to take results from. For staff.")
    values: dict[str, Any] = Field({}, description="To put in place of its nodes, by id.")
    approve_plan: bool = Field(False, description="Pause for approval of the plan and its changes.")
    callback: str | None = Field(None, description="A URL to tell when the run ends.")
    callback_on_pause: bool = Field(
        False, description="Also tell it when the run pauses for an approval or a signal."
    )
    title: str | None = Field(None, max_length=1000, description="What listings call the run.")

    def material(self) -> dict[str, Any] | None:
        """The context and the files together."""
        if not self.files:
            return self.context
        material = {**(self.context or {})}
        for file in self.files:
            name = label = file.name or "file"
            copies = 1
            while label in material:
                label = f"{name} ({(copies := copies + 1)})"
            material[label] = file if isinstance(file, File) else file.material()
        return material

    @property
    def all_tags(self) -> dict[str, str]:
        return with_user(self.tags, self.user)

    @property
    def stored_thread(self) -> str | None:
        """A fork takes no turn in it."""
        return None if self.thread is None or self.reuse else thread_of(self.user, self.thread)

    def stored(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_defaults=True)

    @property
    def listed_as(self) -> str:
        planned = self.plan.get("goal") if isinstance(self.plan, dict) else None
        return (self.title or self.goal or self.graph or str(planned or ""))[:1000]


@dataclass(frozen=True)
class Menu:
    """All that the service can run. A client picks by name, and never sends code or a path."""

    worker: Task[Any] | None
    graphs: Mapping[str, Any]
    deps: MakeDeps | None = None
    name: str = ""

    def owner_of(self, asked: Submission) -> str:
        """What tells this service's run from that of another on the same journal."""
        return self.name or origin_of(self.graphs.get(asked.graph or "", self.worker))

    @cached_property
    def _owners(self) -> set[str]:
        offered = [*self.graphs.values(), *filter(None, [self.worker])]
        return {"", *([self.name] if self.name else map(origin_of, offered))}

    def owns(self, launch: Launch) -> bool:
        return launch.kind == "submission" and launch.service in self._owners

    def admit(self, asked: Submission) -> None:
        """For a new submission. A stored one goes on, though an earlier release let more in."""
        from starlette.exceptions import HTTPException  # `dagflow check` has no `serve` extra.

        found = self.graphs.get(asked.graph or "")
        if isinstance(found, Task) or not callable(found):
            self.build(asked)
            return
        refuse_operators(found, asked.input)
        try:
            self.build(asked)
        except (DagflowError, HTTPException):
            raise
        except Exception as error:  # Users check a client's input in their graph's function.
            problem = f"{type(error).__name__}: {error}"
            raise GraphError(f"the graph cannot be built from that input: {problem}") from error

    def build(self, asked: Submission, *, is_checked: bool = True) -> Node[Any]:
        check_tags(asked.all_tags)
        if asked.user is not None:
            check_user(asked.user)
        if asked.callback_on_pause and asked.callback is None:
            raise GraphError('"callback_on_pause" needs a "callback" to tell; send that too')
        if asked.graph is not None:
            self._refuse(asked, "a graph", "plan", "approve_plan")
            if asked.graph not in self.graphs:
                raise GraphError(f"there is no graph {asked.graph!r}; {self._choices}")
            extra = {"context": asked.material(), "history": asked.history}
            input = asked.input | {name: value for name, value in extra.items() if value}
            input |= {} if asked.thread is None else {"thread": asked.thread}
            return instantiate(self.graphs[asked.graph], asked.goal, input, is_checked=is_checked)
        if asked.goal is None and asked.plan is None:
            raise GraphError('send a "goal", a "plan" or a "graph"')
        if self.worker is None:
            raise GraphError(f"this service has no team for goals and plans; {self._choices}")
        self._refuse(asked, "a goal or plan", "input")
        if asked.plan is not None:
            self._refuse(asked, "a plan", "goal", "history")
        if asked.approve_plan:
            self._refuse(asked, "approve_plan", "history")
        plan = None if asked.plan is None else Plan.parse(json.dumps(asked.plan))
        job = Job(goal=asked.goal, plan=plan, approve_plan=asked.approve_plan, thread=asked.thread)
        return job.give_to(self.worker, asked.material(), asked.history)

    @property
    def _choices(self) -> str:
        return f"the registered graphs are: {', '.join(self.graphs) or 'none'}"

    @staticmethod
    def _refuse(asked: Submission, beside: str, *fields: str) -> None:
        for field in fields:
            if getattr(asked, field):
                raise GraphError(f'"{field}" does not go with {beside}; leave it out')
