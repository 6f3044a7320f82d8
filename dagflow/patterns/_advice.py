"""Which pattern suits a job."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Literal, get_args

from pydantic import BaseModel, Field, field_validator

from dagflow._agents import Agent
from dagflow._agents.calls import Models
from dagflow._agents.conversation import Setup, bounded_output
from dagflow._errors import GraphError
from dagflow._runs.run import run
from dagflow._teams.routing import plain_name
from dagflow.patterns import _prompts

Name = Literal["hierarchical", "parallel", "mesh"]
Priority = Literal["speed", "quality", "cost"]

_TRADEOFFS: dict[Name, tuple[str, ...]] = {
    "hierarchical": (
        "The plan can be read, edited and approved before anything runs.",
        "Planning and merging add two model calls, and a poor plan spoils every step.",
    ),
    "parallel": (
        "It takes as long as its slowest agent, and survives failures down to its quorum.",
        "Each agent pays for the whole question, and none sees another's answer.",
    ),
    "mesh": (
        "Peers follow up on what they find, with no plan made in advance.",
        "Its cost is the hardest to predict, and grows fast with max_asks and max_depth.",
    ),
}
_TO_VOTE = (
    "# These workers answer in prose, which cannot be counted. To vote, tell each\n"
    "# to answer with one of a few choices, and set `aggregate: vote`.\n"
)
_MODELS: dict[Priority, str] = {
    "speed": "Small, fast models throughout, with hedge=True on the agents.",
    "quality": "The strongest model to plan and merge, and strong ones for the workers.",
    "cost": "A strong model only to plan and merge, cheap ones for the workers, and a Budget.",
}


class Role(BaseModel):
    name: str = Field(min_length=1)
    instructions: str = Field(min_length=1)


class _Needs(BaseModel):
    has_clear_hierarchy: bool = False
    needs_diverse_perspectives: bool = False
    tasks_are_independent: bool = False
    workflow_is_dynamic: bool = False
    needs_consensus: bool = False
    priority: Priority = "quality"


class Proposal(BaseModel):
    has_clear_hierarchy: bool
    needs_diverse_perspectives: bool
    tasks_are_independent: bool
    workflow_is_dynamic: bool
    needs_consensus: bool
    priority: Priority
    roles: list[Role] = Field(min_length=1)

    @field_validator("roles")
    @classmethod
    def _distinct(cls, roles: list[Role]) -> list[Role]:
        if not (named := {plain_name(r.name): r for r in roles if plain_name(r.name)}):
            raise ValueError("each role needs a name")
        return list(named.values())


@dataclass(frozen=True)
class Advice:
    """A pattern's `name`, with why, what it costs, and which aggregator and models to use.

    `answers` are what the choice rests on. `roles` and `team_file`, which is YAML for
    `dagflow run --team`, are there only if a model was given a description.
    """

    name: Name
    reasons: tuple[str, ...]
    tradeoffs: tuple[str, ...]
    aggregator: str
    models: str
    answers: dict[str, Any]
    roles: tuple[Role, ...] = ()
    team_file: str | None = None

    def __str__(self) -> str:
        sections = {
            "Why": self.reasons,
            "Trade-offs": self.tradeoffs,
            "Aggregator": [self.aggregator],
            "Models": [self.models],
            "Roles": [f"{role.name}: {role.instructions}" for role in self.roles],
        }
        listed = ("\n- ".join([f"{title}:", *lines]) for title, lines in sections.items() if lines)
        return "\n\n".join([f"Pattern: {self.name}", *listed])


def choose_architecture(
    *,
    has_clear_hierarchy: bool | None = None,
    needs_diverse_perspectives: bool | None = None,
    tasks_are_independent: bool | None = None,
    workflow_is_dynamic: bool | None = None,
    needs_consensus: bool | None = None,
    priority: Priority | None = None,
    description: str | None = None,
    model: Models | None = None,
) -> Advice:
    """Choose between `hierarchical`, `parallel` and `mesh`.

    An answer that is left out is no, and the priority is quality. With a `description` of the job
    and a `model`, the model gives those answers instead, and proposes roles and a team file.
    """
    if priority not in (None, *get_args(Priority)):
        raise GraphError(f"priority must be speed, quality or cost, not {priority!r}")
    if bool(description and description.strip()) != (model is not None):
        raise GraphError("give both a description of the job and a model to read it, or neither")
    answers = {
        "has_clear_hierarchy": has_clear_hierarchy,
        "needs_diverse_perspectives": needs_diverse_perspectives,
        "tasks_are_independent": tasks_are_independent,
        "workflow_is_dynamic": workflow_is_dynamic,
        "needs_consensus": needs_consensus,
        "priority": priority,
    }
    given = {question: answer for question, answer in answers.items() if answer is not None}
    for question, answer in given.items():
        if question != "priority" and answer not in (True, False):
            raise GraphError(f"{question} must be True or False, not {answer!r}")
    if model is None:
        return _advise(_Needs.model_validate(given))
    setup = Setup(output=bounded_output("advisor", Proposal, items=5, characters=200))
    advisor: Agent[Any] = Agent("advisor", _prompts.ADVISOR, model=model)
    proposal: Proposal = run(advisor(description, _setup=setup))
    needs = _Needs.model_validate(proposal.model_dump() | given)
    advice = replace(_advise(needs), roles=tuple(proposal.roles))
    return replace(advice, team_file=_team_file(advice, needs))


def _advise(needs: _Needs) -> Advice:
    name, reason = _choose(needs)
    reasons = [reason]
    if needs.workflow_is_dynamic and name == "parallel":
        reasons.append("The workflow is also dynamic: make a mesh one of the panel's members.")
    if needs.needs_diverse_perspectives and name == "hierarchical":
        reasons.append("For the several perspectives, make a panel one of the team's workers.")
    return Advice(
        name,
        tuple(reasons),
        _TRADEOFFS[name],
        _aggregator(name, needs),
        _MODELS[needs.priority],
        needs.model_dump(),
    )


def _choose(needs: _Needs) -> tuple[Name, str]:
    if needs.has_clear_hierarchy and not needs.workflow_is_dynamic:
        return "hierarchical", "The hierarchy is clear and the workflow fixed, so one plan will do."
    if needs.needs_diverse_perspectives:
        return "parallel", "Agents that answer independently give the most diverse perspectives."
    if needs.tasks_are_independent and not needs.has_clear_hierarchy:
        return "parallel", "The tasks are independent and need no supervisor, so all run at once."
    if needs.workflow_is_dynamic:
        return "mesh", "The workflow is dynamic, so peers should decide whom to ask as they go."
    return "hierarchical", (
        "Nothing calls for another pattern, and a supervisor is the easiest to follow. "
        "Try one model call first."
    )


def _aggregator(name: Name, needs: _Needs) -> str:
    if name == "parallel":
        if not needs.needs_consensus:
            if needs.priority == "quality" or needs.needs_diverse_perspectives:
                return "synthesize(model), which keeps both consensus and disagreement."
            return "None: list the answers, and save a model call."
        if needs.priority == "quality":
            return "synthesize(model), which weighs the reasons and recommends one decision."
        return "vote(), which calls no model. Have each agent answer with one of a few choices."
    closer = "The supervisor merges the results" if name == "hierarchical" else "One peer answers"
    if not needs.needs_consensus:
        return f"{closer}."
    if name == "hierarchical":
        return f"{closer}. For consensus, set votes=3 on the deciding step."
    return f"{closer}. For consensus, instruct it to broadcast its draft first."


def _team_file(advice: Advice, needs: _Needs) -> str:
    import yaml

    team: dict[str, Any] = {"version": 2, "pattern": advice.name}
    if advice.name == "parallel":
        team["aggregate"] = "list" if advice.aggregator.startswith("None") else "synthesize"
    if advice.name == "hierarchical" and needs.priority == "quality":
        team["replans"] = 1
    team["workers"] = [role.model_dump() for role in advice.roles]
    text = yaml.safe_dump(team, allow_unicode=True, sort_keys=False)
    return _TO_VOTE + text if advice.aggregator.startswith("vote") else text
