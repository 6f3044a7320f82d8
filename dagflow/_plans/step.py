"""One step of a plan, and the limits on a plan's size."""

from __future__ import annotations

from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, JsonValue, model_validator

VERSION = 3  # Of the plan file.
MAX_STEPS = 10_000
MAX_SIZE = 4_000_000  # Characters.
MAX_VOTES = 100
MAX_ITEMS = 1000  # For one step with `each`.
GOAL = "goal"  # The name of the goal among a step's `inputs`.


class Step(BaseModel):
    """One piece of work: a `prompt` for a worker, or a direct call of a `tool` with `arguments`.

    It waits for the steps that it `needs`, and a worker gets their results. `inputs` names the
    material that it gets too, such as "goal". An argument may be `{"$from": id, "path": "0.name"}`,
    which stands for a result or a part of it. An argument or the prompt may also be text with
    references in it, `{"$text": ["Hello, ", {"$from": id}]}`. With `each`, the step runs once for
    every item of that step's list, and that step's id then stands for the item.

    A prompt goes to the named `worker`, or else to one with the `skills`. If an `optional` step
    fails, those that need it still run. `priority` is 0 to 10, higher first, and `estimate` is
    seconds. `votes` asks for that many independent answers and keeps the commonest.
    """

    model_config = ConfigDict(extra="forbid", validate_assignment=True, allow_inf_nan=False)

    id: str = Field(min_length=1)
    prompt: str | dict[Literal["$text"], list[JsonValue]] = ""
    needs: list[str] = []
    worker: str | None = None
    skills: list[str] = []
    optional: bool = False
    priority: int | None = Field(default=None, ge=0, le=10)
    estimate: float | None = Field(default=None, ge=0)
    votes: int = Field(default=1, ge=1, le=MAX_VOTES)
    inputs: list[str] | None = None
    tool: str | None = Field(default=None, min_length=1)
    arguments: dict[str, JsonValue] = {}
    each: str | dict[str, str | int] | None = None

    @model_validator(mode="after")
    def _has_work(self) -> Self:
        if not (
            self.tool or (self.prompt.strip() if isinstance(self.prompt, str) else self.prompt)
        ):
            raise ValueError("a step needs a prompt with some text, or a tool")
        return self
