"""Research in which the second question can only be known from the first answer.

dagflow run --graph graphs/follow_up.py --id why   # scripted; add --model NAME for a real one
dagflow steer why "Check the Oslin valve too"      # from another terminal, while it runs
"""

import re
from pathlib import Path

from dagflow import Team
from dagflow.models import FakeModel

ARCHIVE = Path(__file__).with_name("archive")


def search(words: str) -> list[str]:
    """The notes in the archive that have all these words."""
    notes = (path.read_text(encoding="utf-8").strip() for path in sorted(ARCHIVE.glob("*.md")))
    return [note for note in notes if all(w in note.lower() for w in words.lower().split())]


def script(request):
    """The scripted model follows up whichever part the first note blames."""
    if "Results:" in request.prompt:
        return " ".join(dict.fromkeys(re.findall(r'"([A-Z][^"]+\.)"', request.prompt)))
    if blamed := re.search(r"traced to the (.+?)\.", request.prompt):
        return f'part = search(words="{blamed[1]}")'
    return 'outage = search(words="Hall 3")\ncause = plan("Look into the part at fault", outage)'


SCRIPTED = FakeModel(script)


def graph(goal="Why did Hall 3 stop?", model=SCRIPTED):
    return Team(tools=[search], model=model, replans=1)(goal)
