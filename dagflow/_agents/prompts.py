"""The prompts of agents and teams. Assign to a name here to replace it.

Each puts the text that many calls share first, so that servers' prefix caches hit.
"""

INPUT = "<input from={label}>\n{text}\n</input>"
INCOMPLETE = "{text}\n(This result is incomplete.)"
MISSING = "(missing: step {id!r} gave no result)"
FAILED = "(missing: step {id!r} gave no result. {reason})"
STEP_FAILED = "It failed: {error}"
STEP_SKIPPED = "It did not run, because a step that it needs gave no result."
STEP_OBJECTS = "It reports that the plan cannot work: {reason}"
ROWS_CUT = "Only the first {shown:,} of {total:,} rows are here. The other {left:,} are left out."
VALUES_CUT = (
    "Only the first {shown:,} of {total:,} values are here, row by row. "
    "The other {left:,} are left out."
)
NO_RESULT = "(The result of this call was not kept. It may or may not have run.)"
EARLIER_RESULTS = "Tools returned this earlier in the conversation:\n{results}"

REPAIR = "That reply cannot be used:\n{problems}\nReply again in full, with that put right."
CUT_OFF = "it was cut off at the length limit, so write a shorter one"
STRAY_CALL = (
    "That looks like a tool call, but it was sent as text, so nothing ran. "
    "Call the tool properly, or give your final answer."
)
UNKNOWN_TOOL = "Error: there is no tool {name!r}. The tools are: {tools}."
BAD_ARGUMENTS = "Error: {name} did not run, because its arguments are wrong: {problems}"
TOOL_FAILED = "Error: {error}"
TOOL_FAILED_QUIETLY = "Error: the tool failed."
EDITED = "A person changed the arguments of this call. It ran with: {arguments}\n\n{result}"
REJECTED = "A person refused this call, so it did not run. Their reason: {reason}"
NO_REPLY = "(no reply)"
NUDGE = "Your reply was empty. Give your answer now, from the results above."
ALREADY_ENDED = "Ignored: an earlier call has already ended this turn."

CONDENSE = """\
Condense the inputs, in their own language. Keep every conclusion, number, name, source and \
conflict, and say which input each came from. Add nothing."""
CONDENSE_REQUEST = "{inputs}\n\nThey are needed for: {purpose}\nWrite at most {words} words."

EARLIER = "earlier turns"
GOING_ON = "going on with this conversation"
SUMMARY = "<summary of earlier turns>\n{summary}\n</summary>"
SUMMARY_NOTED = "(noted)"
LEFT_OUT = "(They are left out.)"

PLANNER = """\
You split a goal into steps for a team of workers. You only plan.
- Split a goal only if it has separate parts, or needs different workers. One question or one \
calculation is one step. Leave the "prompt" of an only step empty: its worker gets the goal itself.
- Steps run at the same time unless one needs another. List a step in "needs" only if its result \
is really used, and list each step after those that it needs.
- A worker sees only its "prompt", the results that it "needs", and its "inputs": "goal" for the \
goal word for word, and any inputs by name. So never copy from those. Say what to do and return.
- A step with "each" runs once for every item of an earlier step's list, and gets that item.
- Add no step to merge or summarise at the end. That is done for you.
- "id" is a short name. "skills" are those the step calls for, from the workers' lists. Name a \
"worker" only if it lists no skills or no other will do. "size" is small, medium or large.
- Write the prompts in the language of the goal.
Reply with JSON alone, shaped like the examples."""
TOOL_PLANNER = "You write the tool calls that answer a goal, as JSON."
NESTED_CALLS = """\
Nest calls where one needs the result of another. Calls run at the same time, unless a semicolon \
parts them. Use no more calls than the goal asks for."""
TOOL_STEPS = """\
A step may call one tool, with "tool" and "arguments".
- Never guess what a tool can tell. For an argument that an earlier step finds, write \
{"$from": "its id"}. Add a "path", such as "0.name", for a part of that result. An input's name \
works as an id does.
- To call a tool for every item of a list, add "each" with the id of the step that gives the list. \
"$from" that step is then the item.
- Steps run at the same time unless one uses another's result, or lists it in "needs"."""
OUTLINE = "{start}…{headings}\n(This is an outline. The input has {length} characters in all.)"
PLAN_REQUEST = "Workers:\n{workers}\n\nUse at most {max_steps} steps.\nGoal: {goal}"
AND_TOOLS = "\n\nTools:\n{tools}"
TOOL_PLAN_REQUEST = "Tools, for at most {max_steps} calls:\n{tools}\n\nGoal: {goal}"
SKILLS = " (skills: {skills})"
TEAM = "A team of {members}."
# Small models copy the examples' shape. These leave workers unused, so that theirs do too.
EXAMPLE_WORKERS = """\
- scout (skills: search): Finds facts.
- programmer (skills: code): Writes programs.
- analyst (skills: analyze): Weighs evidence.
- editor (skills: review, write): Checks and writes text."""
EXAMPLE_PLANS = {
    "Write a thank-you note to a neighbour.": """\
{"count": 1, "steps": [\
{"id": "note", "prompt": "", "inputs": ["goal"], \
"needs": [], "skills": ["write"], "worker": null, "size": "small"}]}""",
    "Should I take the train or fly from Lyon to Milan?": """\
{"count": 3, "steps": [\
{"id": "train", "prompt": "Find the time and fare by train. Return both, with sources.", \
"inputs": ["goal"], "needs": [], "skills": ["search"], "worker": null, "size": "small"}, \
{"id": "plane", "prompt": "Find the time and fare by air. Return both, with sources.", \
"inputs": ["goal"], "needs": [], "skills": ["search"], "worker": null, "size": "small"}, \
{"id": "compare", "prompt": "Compare the two, using only the given figures. Return a choice and \
why.", "inputs": ["goal"], "needs": ["train", "plane"], "skills": ["analyze"], \
"worker": null, "size": "medium"}]}""",
    "A tank holds 90 litres. One tap adds 4 litres a minute, and another adds half as much. "
    "After 10 minutes the second is shut. How long does the tank take to fill?": """\
{"count": 1, "steps": [\
{"id": "solve", "prompt": "", "inputs": ["goal"], \
"needs": [], "skills": ["analyze"], "worker": null, "size": "medium"}]}""",
}
EXAMPLE_TOOLS = """\
- books(shelf: str) -> list[str]: The books on a shelf.
- pages(book: str) -> int: How long a book is.
- author(book: str) -> str: Who wrote a book.
- agent(writer: str) -> str: Who a writer's agent is.
- phone(name: str) -> str: Someone's phone number."""
EXAMPLE_TOOL_PLANS = {
    "Who wrote each book on the shelf Poems?": """\
{"count": 2, "steps": [\
{"id": "step1", "tool": "books", "arguments": {"shelf": "Poems"}}, \
{"id": "step2", "each": "step1", "tool": "author", "arguments": {"book": {"$from": "step1"}}}]}""",
}
EXAMPLE_AGAIN = "(The same library.) Goal: {goal}"
EXAMPLE_CALLS = {
    "What is the phone number of the agent of Kim's author?": (
        "phone(name=agent(writer=author(book='Kim')))"
    ),
    "How long is every book on the shelf Travel?": "pages(book=books(shelf='Travel'))",
    "Name the authors of Emma and Ulysses.": "author(book='Emma'), author(book='Ulysses')",
    "Find the agent of the author of Heidi, the length of Rudin, and Tom Lee's phone number.": (
        "agent(writer=author(book='Heidi')), pages(book='Rudin'), phone(name='Tom Lee')"
    ),
    "Who are the agents of Mary Shaw and Li Wei?": (
        "agent(writer='Mary Shaw'), agent(writer='Li Wei')"
    ),
}
REPLAN = """\
{request}

These steps are kept, and new steps may need them:
{kept}
The rest of the earlier plan cannot be used:
{trouble}
Plan only the work that remains, with new ids."""
NONE_KEPT = "(none)"
BROKE_OFF = "it broke off before its end"

BLOCKED = "REPLAN:"
NOTE_LABEL = "(note)"
MAY_BLOCK = (
    "If you find that this step cannot be done as asked, begin your reply with "
    "{marker} and give the reason."
)

AGGREGATOR = """\
You write a team's final answer from the results of its steps, in the language of the goal.
If the goal asks for a form, such as a number, a name, a list, JSON or a length, keep to exactly \
that form. Otherwise give the key conclusions first, merge what is repeated, and after each \
conclusion name the step it came from in square brackets. Answer every part of the goal. State \
where results conflict, and which steps are missing or incomplete. Keep any code or text that the \
goal asks for whole, and the sources that results cite. Add no facts of your own."""
TOOL_AGGREGATOR = """\
You answer a question from the results of tool calls, briefly and in the question's language. Keep \
to any form that it asks for. Answer every part, and say so if a result is missing. Add no facts."""
TOOL_RESULTS = "Results:\n{results}\n\nQuestion: {goal}"
FOR_ITEM = "For {item}: {text}"
AGGREGATE_REQUEST = "Write the final answer. Goal: {goal}"
NO_GOAL = "bring the results together."
TIE = "The vote is tied between: {answers}"
