"""The entries of a run's log. A journal and a cluster store these, and nothing else about a run.

Each kind of event has a type for its data, and `DATA` lists them. What a journal reads back is
checked against those types. Tasks and models may report other kinds, which the engine ignores.
"""

from collections.abc import Iterable
from typing import (
    TYPE_CHECKING,
    Annotated,
    Any,
    Generic,
    Literal,
    NamedTuple,
    NotRequired,
    Required,
    TypedDict,
)

from dagflow._errors import ErrorCode

if TYPE_CHECKING:
    from typing_extensions import TypeVar

    D = TypeVar("D", default=Any, covariant=True)
else:
    from typing import TypeVar

    D = TypeVar("D", covariant=True)

RunEnding = Literal["failed", "cancelled"]
Time = Annotated[float, "seconds since the epoch"]
ABSENT: Any = object()
NO_DATA: Any = {}


class Box:
    """Holds a value until `drop`. The journal's boxes can then read it back."""

    __slots__ = ("users", "value")

    def __init__(self, value: Any = ABSENT) -> None:
        self.value = value
        self.users = 0  # Nodes that have this value and still have consumers.

    def get(self) -> Any:
        return self.value

    def drop(self) -> None:
        self.value = ABSENT


def unbox(value: Any) -> Any:
    if not isinstance(value, Box):
        return value
    value = value.get()
    return None if value is ABSENT else value


class NodeOptions(TypedDict, total=False):
    metadata: dict[Any, Any]
    estimate: float | None
    priority: Annotated[int, "any number"]
    task: str  # The task that `limit` belongs to.
    limit: Annotated[int, "any number"]
    after: int  # How many of the last needs are only waited for, and pass no value.
    profile: dict[str, str]  # Digests of what the user wrote for an agent, team or pattern.
    undo: bool  # A task that has an undo.
    schema: dict[Any, Any]  # What a signal's value must fit.
    argument: str  # The one that tells it from its namesakes.
    agent: bool  # Usage inside this node counts under its name.
    undoes: str  # The `each` whose items this one takes back.


class Row(NamedTuple):
    """A node, as the event that added it lists it."""

    id: str
    name: str
    kind: str
    needs: list[str]
    digest: str | None = None  # What identifies its call; see `_engine/identity.py`.
    options: NodeOptions | None = None


class ErrorData(TypedDict):
    type: str  # The name of its class, for people. The engine goes by `code`.
    message: str
    node: str  # Where the failure began.
    code: ErrorCode
    traceback: NotRequired[str]  # Only in the event of that node.


class BudgetData(TypedDict, total=False):
    tokens: float | None
    cost: float | None
    calls: float | None


class RunStarted(TypedDict, total=False):
    salt: Required[str]  # Makes the run's idempotency keys its own.
    title: str
    budget: BudgetData
    tags: dict[str, str]
    user: str  # Its threads are this user's.
    deps: bool  # It was given some, and needs them to go on.
    reuse: str  # The run whose results this one may take, but for those in `redo`.
    redo: list[str]
    retry: bool  # It tries all that failed in that run again.
    set: list[str]  # The nodes whose values were set by hand.
    format: int  # Of its digests, from 3 on.
    given: str  # In an item's log: the digest of its input.


class RunResumed(TypedDict, total=False):
    budget: BudgetData
    void: list[int]  # Earlier events that no longer hold.
    retired: dict[str, str]  # Nodes that have left the graph, each with the reason.
    kept: list[str]  # Ended tool calls that keep their results, though the tool has changed.
    keys: dict[str, str]  # New idempotency keys, for work that is done again after an undo.


class Moved(TypedDict, total=False):
    left: dict[str, str]  # The parts as they were afterwards.
    unsettled: str  # One that changed meanwhile, so that the result answers no other call.


class _AtRest(TypedDict, total=False):
    moved: dict[str, Moved]  # By the digest that the parts had before.
    final: list[str]  # The digests of its tasks as it ended, if it had been resumed.


class Call(Moved, total=False):
    """What a call rests on, beside its node's digest. See `_engine/calls.py`."""

    code: str  # The digest of all that its task can reach.
    deps: str  # That of the deps, if it read them.
    parts: dict[str, dict[str, str]]  # What such a digest is made of, where it first appears.
    objects: dict[str, str]  # Its arguments that are not plain data, and their files.


class RunPaused(_AtRest, total=False):
    deadline: Time


class RunEnded(_AtRest, total=False):
    by: str  # The user who cancelled it.
    error: ErrorData
    still_done: list[str]  # Finished tasks that have an undo, and are not undone.
    cut_off: list[str]  # Tasks that have an undo, but were stopped before they gave a result.


class Expanded(TypedDict, total=False):
    nodes: Required[Iterable[Row]]
    result: Required[str]
    parent: str | None
    replaces: int  # The earlier `expanded` event whose place this one takes.
    ending: RunEnding  # The nodes are undos. Once they are over, the run ends so, with `error`.
    error: ErrorData


# Its value is the same as that node's, and is not stored again.
_Shared = TypedDict("_Shared", {"from": str}, total=False)


class _OfItem(TypedDict, total=False):
    batch: str  # It is a wait in an item of that `each`, and is told here for those who answer.
    row: Row


class Begun(_Shared, _OfItem, Call, total=False):
    why: str  # Why the result of the run that is reused would not do.
    given: str  # A digest of the arguments' values.
    key: str  # An idempotency key that was taken over from earlier work.
    question: str
    schema: dict[Any, Any] | None
    deadline: Time


class Ended(_Shared, _OfItem, Call, total=False):
    reason: str
    given: str
    source: str  # The node whose result is reused, or nothing if that is in another run.
    digest: str  # Of the value that a user's flow returned, or of a batch's items.
    failed: int  # How many of those did.
    because: list[str]  # A team's watch has ended for these nodes, and waited for no others.
    edited: bool
    error: ErrorData
    severity: Annotated[int, "a Severity"]


class ItemCounts(TypedDict):
    """Of an `each`. Those that are `recalled` ended in an earlier run or process."""

    succeeded: int
    failed: int
    recalled: int
    running: int
    waiting: int
    total: int | None
    rate: float  # Items a second.
    undo: NotRequired[bool]  # Some have work to take back.


class Retrying(TypedDict):
    error: ErrorData
    delay: float


class Assigned(TypedDict):
    worker: str
    limit: NotRequired[Annotated[int, "any number"] | None]


class Published(TypedDict):
    item: Any
    index: int


class Decided(TypedDict):
    approved: bool
    edited: bool
    by: NotRequired[str]
    key: NotRequired[str]  # That of the answer, by which its sender knows that it was the first.


class Refused(TypedDict):
    problem: str
    key: NotRequired[str]
    signal: NotRequired[str]  # Its key is free again.


class Received(TypedDict):
    """A signal, as it travels and is recorded."""

    signal: str
    key: str
    value: Any
    sent: Time
    by: NotRequired[str]
    to: NotRequired[str]  # The node that it is for.


class Taken(TypedDict):
    signal: NotRequired[str]
    key: str


class Steered(TypedDict):
    text: str
    key: str
    by: NotRequired[str]


class Unserved(TypedDict):
    queue: str


class Spent(TypedDict):
    model: str
    input_tokens: float
    output_tokens: float
    cost: float | None
    calls: NotRequired[int]
    worker: NotRequired[str | None]  # The agent, if it is inside an item.


class Asked(TypedDict):
    """Its value is the request and the reply. See `requests.py`."""

    model: str
    input_tokens: int
    output_tokens: int


DATA: dict[str, type] = {
    "run_started": RunStarted,
    "run_resumed": RunResumed,
    **dict.fromkeys(("run_paused", "run_interrupted", "run_succeeded"), RunPaused),
    **dict.fromkeys(("run_failed", "run_cancelled"), RunEnded),
    "expanded": Expanded,
    **dict.fromkeys(("started", "waiting"), Begun),
    **dict.fromkeys(("succeeded", "failed", "skipped", "cancelled"), Ended),
    "retrying": Retrying,
    "assigned": Assigned,
    "published": Published,
    "decided": Decided,
    "refused": Refused,
    "received": Received,
    "taken": Taken,
    "steered": Steered,
    "unserved": Unserved,
    "usage": Spent,
    "progress": ItemCounts,
    "learned": Call,
    "asked": Asked,
}
LASTING = ("usage", "progress", "learned", "steered")  # They hold even if their node runs again.
OfRun = RunStarted | RunResumed | RunPaused | RunEnded | Expanded | Received
OfNode = Begun | Ended | Retrying | Assigned | Published | Decided | Refused | Taken | Unserved
_PRIVATE = frozenset(
    {"digest", "from", "given", "kept", "key", "redo", "replaces", "retired", "reuse", "salt"}
    | {"keys", "schema", "severity", "source", "void", "format", "retry", "moved", "final", "row"}
    | {*Call.__annotations__} - {"deps"}
)


class Entry(NamedTuple, Generic[D]):
    seq: int
    time: float
    kind: str
    node: str | None = None  # None for the run's own events.
    attempt: int = 0
    data: D = NO_DATA
    value: Any = None  # A result, perhaps in a `Box`.


def by_whom(user: str | None) -> Any:
    return {} if user is None else {"by": user}


def revises(entry: Entry) -> bool:
    """Whether it changes what earlier entries mean."""
    if entry.kind == "expanded":
        return "replaces" in entry.data
    return entry.kind == "run_resumed" and bool(entry.data.get("void"))


def public_data(entry: Entry) -> dict[str, Any]:
    public = {key: value for key, value in entry.data.items() if key not in _PRIVATE}
    if entry.node is not None:
        public.pop("deps", None)
    if entry.kind == "expanded":
        public["nodes"] = [row.id for row in entry.data["nodes"]]
    return public


def in_effect(entries: list[Entry]) -> list[Entry]:
    """The history that counts, once later entries have voided or replaced earlier ones.

    The log is never rewritten. Trying failed nodes again voids the failures and what they caused,
    and going on with a changed graph replaces the lists of nodes that changed.
    """
    void: set[int] = set()
    newer: dict[int, Expanded] = {}
    for entry in filter(revises, entries):
        void.update(entry.data.get("void", ()))
        if "replaces" in entry.data:
            void.add(entry.seq)
            newer[entry.data["replaces"]] = entry.data
    if not void:
        return entries
    return [
        entry._replace(data=newer[entry.seq]) if entry.seq in newer else entry
        for entry in entries
        if entry.seq not in void
    ]
