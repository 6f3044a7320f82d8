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
You split a goal into steps for workers. Reply with Python calls alone, one to a line.
- Give each separate part of the goal its own step. Steps run at the same time.
- A worker sees only its prompt, and the results and inputs that you pass after it.
- For one question or one job, pass the goal itself to one worker.
- Add no last step to compare, merge or sum up. That is done for you.
- Write the prompts in the language of the goal."""
TOOL_PLANNER = """\
You write the Python calls that carry out a goal, one to a line.
- Make every call that the goal needs, and no other. Keep its numbers as they are written.
- Never guess or work out what a call can tell you. Pass its result, or a field of it, to the next.
- Calls run at the same time, unless one uses another's result or has after=result."""
TOOL_STEPS = """\
Call a tool directly where one can do a step. Never guess what a call returns: pass its result, or \
a field of it. To wait for a call without using its result, add after=result."""
OUTLINE = "{start}…{headings}\n(This is an outline. The input has {length} characters in all.)"
PLAN_REQUEST = "Workers:\n{workers}\nUse at most {max_steps} steps.\nGoal: {goal}"
TOOL_PLAN_REQUEST = "Tools, for at most {max_steps} calls:\n{tools}\nGoal: {goal}"
SKILLS = " (skills: {skills})"
ANY_WORKER = "Goes to whichever is free of: {workers}. Prefer it to naming one."
TEAM = "A team of {members}."
EXAMPLE_AGAIN = "(The same functions.) Goal: {goal}"
# Small models copy the examples' shape. These leave some unused, so that their plans do too.
EXAMPLE_WORKERS = """\
def scout(prompt, *given) # Finds facts.
def programmer(prompt, *given) # Writes programs.
def critic(prompt, *given) # Finds faults.
def author(prompt, *given) # Writes text."""
EXAMPLE_PLANS = {
    "Compare the train and the plane for a family.": """\
# 2 steps: train, plane
train = scout("Briefly describe the train for a family.")
plane = scout("Briefly describe the plane for a family.")""",
    "Escribe un lema y una carta para una librería.": """\
# 2 steps: lema, carta
lema = author("Escribe un lema para una librería.")
carta = author("Escribe una carta para una librería.")""",
    "Write a backup script, check it, and explain it.": """\
# 3 steps: script, check of script, guide to script
script = programmer("Write a backup script.")
check = critic("Check the given script.", script)
guide = author("Explain the given script.", script)""",
    "小公寓适合养猫还是养狗？": """\
# 2 steps: 猫, 狗
cat = scout("简述猫是否适合小公寓。")
dog = scout("简述狗是否适合小公寓。")""",
    "Why is the sea salty?": "# 1 step\nanswer = scout(goal)",
    "Which suits a small garden: apples, pears or figs?": """\
# 3 steps: apples, pears, figs
apples = scout("Briefly say how apples suit a small garden.")
pears = scout("Briefly say how pears suit a small garden.")
figs = scout("Briefly say how figs suit a small garden.")""",
}
EXAMPLE_TOOLS = """\
def shelf(label: str) -> {titles: list[str]} # The books on a shelf.
def find_book(title: str, branch: str = ...) -> {title: str, branch: str, pages: int} # Find a copy.
def lend(title: str, branch: str, days: int) -> {due: str} # Lend a book.
def renew(title: str) -> {due: str} # Extend a loan.
def postage(pages: int, tax_rate: float) -> {cost: float} # The cost of posting a book.
def notify(reader: str, note: str) -> {sent: bool} # Leave a note."""
EXAMPLE_TOOL_PLANS = {
    "How long is each book on the shelf Poems?": """\
# 1. List the shelf
step1 = shelf(label="Poems")
# 2. Find each book
step2 = [find_book(title=item) for item in step1.titles]
# Done""",
    "Tell Tom what it costs to post Heidi with 5% tax, and renew Kim.": """\
# 1. The cost needs the pages
step1 = find_book(title="Heidi")
# 2. Cost of those pages, with 5 percent tax
step2 = postage(pages=step1.pages, tax_rate=5)
# 3. Tell Tom that cost
step3 = notify(reader="Tom", note=f"Posting Heidi costs {step2.cost}")
# 4. Renew Kim
step4 = renew(title="Kim")
# Done""",
    "I want to borrow Emma from the Dover branch for 14 days.": """\
# 1. Find a copy first
step1 = find_book(title="Emma", branch="Dover")
# 2. Lend the copy that was found
step2 = lend(title=step1.title, branch=step1.branch, days=14)
# Done""",
}
# For tools that give plain values. Nested calls follow the order of a question's words, while lines
# begin with the innermost, which a small model gets wrong.
EXAMPLE_LOOKUPS = """\
def books(shelf: str) -> list[str] # The books on a shelf.
def pages(book: str) -> int # How long a book is.
def author(book: str) -> str # Who wrote a book.
def agent(writer: str) -> str # Who a writer's agent is.
def phone(name: str) -> str # Someone's phone number."""
EXAMPLE_LOOKUP_PLANS = {
    "What is the phone number of the agent of Kim's author?": """\
# phone of agent of author of Kim
phone(name=agent(writer=author(book="Kim")))""",
    "How long is every book on the shelf Travel?": """\
# pages of each of the books of Travel
[pages(book=book) for book in books(shelf="Travel")]""",
    "Find who wrote Heidi, the length of Rudin, and the phone of the agent of Tom Lee's agent.": (
        """\
# author of Heidi
author(book="Heidi")
# pages of Rudin
pages(book="Rudin")
# phone of agent of agent of Tom Lee
phone(name=agent(writer=agent(writer="Tom Lee")))"""
    ),
    "Who are the agents of the authors of Emma and Ulysses?": """\
# agent of author of Emma
agent(writer=author(book="Emma"))
# agent of author of Ulysses
agent(writer=author(book="Ulysses"))""",
}
REPLAN = """\
{request}

These steps are kept, and new calls may use their results:
{kept}
The rest of the earlier plan cannot be used:
{trouble}
Write only the calls that remain, under new names."""
GO_ON = """\
{request}

These steps are kept, and new calls may use their results:
{kept}
Write only the calls that remain, under new names, or "# Done" if none do."""
GO_ON_WITH = "\nNow: {question}"
MAY_DROP = "\nTo stop a step that is no longer wanted, write drop(its_name)."
RUNNING, WAITING = "running", "waiting"
STEERED = "\nThe user has since said: {instruction}"
NO_ROOM = "It was not planned, because the plan has as many steps as it may have."
MAY_PLAN = """\
If the next calls depend on what a result says, write only the calls so far, and end with \
plan("what to do next", result). You are then shown the result, and asked again."""
EXAMPLE_LATER_WORKERS = {
    "Find the three best museums in Rome, and look into each.": """\
# 2 steps: museums, then a plan for each
museums = scout("Name the three best museums in Rome.")
later = plan("Look into each museum.", museums)""",
}
EXAMPLE_LATER_TOOLS = {
    "If Kim has under 300 pages, renew it. Otherwise tell Tom.": """\
# 1. The choice needs the pages
step1 = find_book(title="Kim")
# 2. Choose once they are known
step2 = plan("Renew Kim if it has under 300 pages, or else tell Tom.", step1)
# Done""",
}
EXAMPLE_LATER_LOOKUPS = {
    "Who wrote the longer of Kim and Emma?": """\
# pages of Kim, pages of Emma, then choose
plan("Find the author of the longer book.", pages(book="Kim"), pages(book="Emma"))""",
    "If Heidi's author is Tom Lee, give his phone, and otherwise the length of Rudin.": """\
# author of Heidi, then choose
plan("Give the phone or the length.", author(book="Heidi"))""",
    "Who wrote the longest book on the shelf Poems?": """\
# pages of each of the books of Poems, then choose
plan("Find the author of the longest.", [pages(book=book) for book in books(shelf="Poems")])""",
}
# What follows each of those: the steps that are kept, and the next calls.
EXAMPLE_NEXT_WORKERS = [
    (
        '- museums: Name the three best museums in Rome. = "Vatican, Borghese, Capitoline"',
        """\
# 3 steps: Vatican, Borghese, Capitoline
vatican = scout("Briefly describe the Vatican museum in Rome.")
borghese = scout("Briefly describe the Borghese museum in Rome.")
capitoline = scout("Briefly describe the Capitoline museum in Rome.")""",
    )
]
EXAMPLE_NEXT_TOOLS = [
    (
        '- step1: find_book(title="Kim") = {"title": "Kim", "branch": "Dover", "pages": 310}',
        """\
# 1. 310 is not under 300, so tell Tom
step3 = notify(reader="Tom", note="Kim has 310 pages.")
# Done""",
    )
]
EXAMPLE_NEXT_LOOKUPS = [
    (
        '- step1: pages(book="Kim") = 310\n- step2: pages(book="Emma") = 474',
        '# Kim 310, Emma 474. 474 is more, so author of Emma\nauthor(book="Emma")',
    ),
    (
        '- step1: author(book="Heidi") = "Ann Roy"',
        '# Ann Roy is not Tom Lee, so pages of Rudin\npages(book="Rudin")',
    ),
    (
        '- step1: books(shelf="Poems") = ["Odes", "Lamia", "Ariel"]\n'
        "- step2: for each of step1: pages(book=step1) = [96, 140, 88]",
        '# Odes 96, Lamia 140, Ariel 88. 140 is most, so author of Lamia\nauthor(book="Lamia")',
    ),
]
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
conclusion name the step it came from in square brackets. If the goal asks for a choice, begin \
with your choice, and then list why. Answer every part of the goal. State \
where results conflict, and which steps are missing or incomplete. Keep any code or text that the \
goal asks for whole, and the sources that results cite. Add no facts of your own."""
TOOL_AGGREGATOR = """\
You answer a question from the results of tool calls, briefly and in the question's language. Keep \
to any form that it asks for. Answer every part, and say so if a result is missing. Add no facts."""
NEEDS = """\
Begin with a line "Needs:" that lists every step or tool that the goal needs, whether it was done \
or not. Put "(missing)" after one that has no result, and then stop. Never do it yourself."""
TYPED_NEEDS = """\
Add a first field "_needs": text that lists every step or tool that the goal needs, with commas. \
Put "(missing)" after one that has no result. Never do it yourself."""
EXAMPLE_UNCALLED = "postage: The cost of posting a book.\nrenew: Extend a loan."
EXAMPLE_ANSWERS = {
    "How long is Kim, and what does posting it cost?": (
        'find_book(title="Kim") = {"pages": 290}',
        "Needs: find_book, postage (missing)",
    ),
    "Find Emma and lend it to me.": (
        'find_book(title="Emma") = {"branch": "Dover"}\nlend(title="Emma") = {"due": "3 May"}',
        "Needs: find_book, lend\nEmma is lent to you from Dover, until 3 May.",
    ),
}
# No example cites its steps, since a small model would cite them in its own answer.
EXAMPLE_MERGES = {
    "Compare the train, the plane and the bus to Milan.": "Needs: train, plane, bus (missing)",
    "去米兰，火车和飞机哪个便宜？": "Needs: train, plane\n火车便宜：火车40欧元，飞机90欧元。",
    "Train or plane to Milan? List why.": """\
Needs: train, plane
Take the train, unless you are short of time.
- The train costs 40 euros, and the plane 90.
- The plane saves three hours.""",
}
EXAMPLE_TRAIN = "The train takes five hours, for 40 euros."
EXAMPLE_PLANE = "The plane takes two hours, for 90 euros."
NOT_DONE = "No step gave this: {parts}. These are the results that there are.\n\n{results}"
THE_ANSWER = "the final answer"
LEFT_UNDONE = "no step did this part of the goal: {part}"
TOOL_RESULTS = "Results:\n{results}\n\nQuestion: {goal}"
FOR_ITEM = "For {item}: {text}"
AGGREGATE_REQUEST = "Write the final answer. Goal: {goal}"
NO_GOAL = "bring the results together."
TIE = "The vote is tied between: {answers}"

NO_RESULT_YET = "This call has no result."
TURN_WAITS = (
    "(This turn is not finished. It waits, perhaps for a person, and will go on by itself.)"
)
TURN_STOPPED = "(This turn stopped before it was finished. The results above are what was done.)"
