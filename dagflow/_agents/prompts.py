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
- Use as few steps as the goal needs. A simple goal gets one step.
- Steps run at the same time unless one needs another. List a step in "needs" only if its result \
is really used.
- A worker sees only its step's prompt and the results that the step needs, never the goal. So \
each prompt stands alone: the objective, the boundaries, and what to return.
- Add no step to merge or summarise at the end. That is done for you.
- "id" is a short name. "skills" are those the step calls for, from the workers' lists. Name a \
"worker" only if it lists no skills or no other will do. "size" is small, medium or large.
- List each step after those that it needs.
- Write the prompts in the language of the goal.
Reply with JSON alone, shaped like the examples."""
PLAN_REQUEST = "Workers:\n{workers}\n\nUse at most {max_steps} steps.\nGoal: {goal}"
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
{"id": "note", "prompt": "Write a short thank-you note to a neighbour. Return the note.", \
"needs": [], "skills": ["write"], "worker": null, "size": "small"}]}""",
    "Should I take the train or fly from Lyon to Milan?": """\
{"count": 3, "steps": [\
{"id": "train", "prompt": "Find the time and fare by train from Lyon to Milan. Return both, \
with sources.", "needs": [], "skills": ["search"], "worker": null, "size": "small"}, \
{"id": "plane", "prompt": "Find the time and fare by air from Lyon to Milan. Return both, \
with sources.", "needs": [], "skills": ["search"], "worker": null, "size": "small"}, \
{"id": "compare", "prompt": "Compare train and air from Lyon to Milan, using only the given \
figures. Return a choice and why.", "needs": ["train", "plane"], "skills": ["analyze"], \
"worker": null, "size": "medium"}]}""",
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
Give the key conclusions first. Merge what is repeated. After each conclusion, name the step it \
came from in square brackets. State where results conflict, and which steps are missing or \
incomplete. Keep any code or text that the goal asks for whole, and the sources that results cite. \
Add no facts of your own."""
AGGREGATE_REQUEST = "Write the final answer. Goal: {goal}"
NO_GOAL = "bring the results together."
TIE = "The vote is tied between: {answers}"
