"""One step of a plan, and the limits on a plan's size."""

from __future__ import annotations

from pydantic import BaseModel, ConfigDict, Field

MAX_STEPS = 10_000
MAX_SIZE = 4_000_000  # Characters.
MAX_VOTES = 100


class Step(BaseModel):
    """One piece of work. It gets the results of the steps that it `needs`.

    It goes to the named `worker`, or else to one with the `skills`. If an `optional` step fails,
    those that need it still run. `priority` is 0 to 10, higher first, and `estimate` is seconds.
    `votes` asks for that many independent answers and keeps the commonest.
    """

    model_config = ConfigDict(extra="forbid", validate_assignment=True, allow_inf_nan=False)

    id: str = Field(min_length=1)
    prompt: str = Field(pattern=r"\S")
    needs: list[str] = []
    worker: str | None = None
    skills: list[str] = []
    optional: bool = False
    priority: int | None = Field(default=None, ge=0, le=10)
    estimate: float | None = Field(default=None, ge=0)
    votes: int = Field(default=1, ge=1, le=MAX_VOTES)
