"""The commands on what a journal keeps from run to run: `threads` and `memory`."""

from __future__ import annotations

from typing import Annotated

from typer import Argument, Option

from dagflow._app.report import messages_data
from dagflow._cli import options as flag
from dagflow._cli.output import print_json, print_text, say
from dagflow._errors import GraphError
from dagflow._views.text import count

_Delete = Annotated[bool, Option("--delete", help="Delete it.")]


def threads(
    name: Annotated[str | None, Argument(metavar="[NAME]", help="Show this one.")] = None,
    delete: _Delete = False,
    journal: flag.Journal = flag.DEFAULT_JOURNAL,
    json: flag.Json = False,
) -> None:
    """List the conversations, or show or delete one."""
    from dagflow._agents.compaction import as_dialogue
    from dagflow._agents.threads import Threads

    kept = Threads(journal)
    if name is None:
        if delete:
            raise GraphError("name the thread to delete")
        return print_json(kept.names()) if json else print_text("\n".join(kept.names()))
    if not (messages := kept.read(name)):
        raise GraphError(f"there is no thread {name!r}; `dagflow threads` lists them")
    if delete:
        return say(f"Deleted {count(kept.delete(name), 'turn')}.")
    return print_json(messages_data(messages)) if json else print_text(as_dialogue(messages))


def memory(
    scope: Annotated[str, Argument(metavar="SCOPE", help="Whose facts, such as a user's name.")],
    delete: _Delete = False,
    journal: flag.Journal = flag.DEFAULT_JOURNAL,
    json: flag.Json = False,
) -> None:
    """Show or delete the facts that agents remember in one scope."""
    from dagflow.workers._memory import Facts

    facts = Facts(journal, scope)
    if delete:
        return say(f"Deleted {count(facts.delete(), 'fact')}.")
    found = facts.read()
    if json:
        return print_json([{"id": id, "fact": fact} for id, fact in found.items()])
    return print_text("\n".join(f"{id}: {fact}" for id, fact in found.items()))


COMMANDS = (threads, memory)
