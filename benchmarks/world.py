"""An invented world, made from a seed, with tools that look things up in it and questions on it.

No model can know an answer, and each answer is a name or number that only the right lookups give.
"""

import random

SYLLABLES = "ba dor el fen gal hu is jor ka lum mor nes or pel ra sul tam ur vel zan".split()  # noqa: SIM905
GIVEN_NAMES = ["Anna", "Ben", "Clara", "David", "Eva", "Felix", "Grace", "Hugo", "Ida", "Jonas"]

# A question, then the chains of lookups that answer it. A chain starts from the question's nth
# name: a town, a person or a region, whichever its first tool takes.
REPORTED = [
    ("What are the populations of {0} and {1}?", "population", "population"),
    ("In which year was the mayor of {0} born?", "mayor birth_year"),
    ("Who is the mayor of {0}, and how many people live in {1}?", "mayor", "population"),
    ("Give the birth years of {0}, {1} and {2}.", *["birth_year"] * 3),
    ("Who is the mayor of the home town of {0}'s teacher?", "teacher home_town mayor"),
    (
        "What is the population of {0}'s home town, and when was {1} born?",
        "home_town population",
        "birth_year",
    ),
    ("In which years were the mayors of {0} and {1} born?", *["mayor birth_year"] * 2),
    ("What is the population of each town in the region {0}?", "towns population"),
    (
        "When was the teacher of the mayor of {0}'s home town born?",
        "home_town mayor teacher birth_year",
    ),
    (
        "Tell me the populations of {0}, {1} and {2}, and who taught the mayor of {3}.",
        *["population"] * 3,
        "mayor teacher",
    ),
]
TUNING = [
    ("Name the teachers of {0} and {1}.", "teacher", "teacher"),
    ("Where does the teacher of {0} come from?", "teacher home_town"),
    ("Who are the mayors of all the towns in the region {0}?", "towns mayor"),
    ("How many people live in the home town of the mayor of {0}?", "mayor home_town population"),
    ("Find the mayors of the home towns of {0} and {1}.", *["home_town mayor"] * 2),
    (
        "I need {0}'s home town, the mayor of {1}, and the birth year of {2}'s teacher.",
        "home_town",
        "mayor",
        "teacher birth_year",
    ),
    ("What is the birth year of the teacher of {0}'s teacher?", "teacher teacher birth_year"),
    ("Say when {0} was born and what the population of {1} is.", "birth_year", "population"),
    ("Who taught the teacher of the mayor of {0}?", "mayor teacher teacher"),
    ("What is the home town of the teacher of the mayor of {0}?", "mayor teacher home_town"),
    (
        "How many people live in the home town of the teacher of {0}'s teacher?",
        "teacher teacher home_town population",
    ),
    ("Name the mayor of every town in the region {0}.", "towns mayor"),
    (
        "When were {0}'s teacher and the mayor of {1} born?",
        "teacher birth_year",
        "mayor birth_year",
    ),
    ("Who runs {0}'s home town as mayor, and who taught {1}?", "home_town mayor", "teacher"),
]

# What to look up next depends on what was found. Each has a rule that gives the answer.
CHOICES = [
    ("Who is the mayor of whichever of {0} and {1} has more people?", "town town", "larger"),
    ("Where does the older of {0} and {1} come from?", "person person", "older"),
    (
        "If {0} has over 500 people, name its mayor. If not, name the mayor of {1}.",
        "town town",
        "threshold",
    ),
    ("Who is the mayor of the smallest town in the region {0}?", "region", "smallest"),
    (
        "If {0} was born before 1950, give their teacher, and otherwise their home town.",
        "person",
        "either",
    ),
]
TUNING_CHOICES = [
    (
        "Of {0} and {1}, take the town with the larger population. Name its mayor.",
        "town town",
        "larger",
    ),
    ("Give the home town of whichever of {0} and {1} was born first.", "person person", "older"),
    ("Which town of {0} has the fewest people? Tell me who its mayor is.", "region", "smallest"),
    (
        "Was {0} born before 1950? Then name their teacher. Else name their home town.",
        "person",
        "either",
    ),
]


class World:
    def __init__(self, seed):
        self._random = rng = random.Random(seed)
        names = rng.sample([(a + b).title() for a in SYLLABLES for b in SYLLABLES], 140)
        regions = [f"{name}land" for name in names[:20]]
        towns = [name + rng.choice(["ton", "ford", "ville"]) for name in names[20:80]]
        people = [f"{rng.choice(GIVEN_NAMES)} {name}" for name in names[80:]]

        def paired(keys, values):
            return dict(zip(keys, rng.sample(values, len(keys)), strict=True))

        self._facts = {
            "towns": {region: towns[3 * n : 3 * n + 3] for n, region in enumerate(regions)},
            "population": paired(towns, range(100, 1000)),
            "mayor": paired(towns, people),
            "home_town": paired(people, towns),
            "teacher": paired(people, people),
            "birth_year": paired(people, range(1900, 2000)),
        }
        self.tools = [getattr(self, name) for name in self._facts]

    def towns(self, region: str) -> list[str]:
        """The towns in a region."""
        return self._find("towns", "region", region)

    def population(self, town: str) -> int:
        """How many people live in a town."""
        return self._find("population", "town", town)

    def mayor(self, town: str) -> str:
        """The name of a town's mayor."""
        return self._find("mayor", "town", town)

    def home_town(self, person: str) -> str:
        """The town that a person comes from."""
        return self._find("home_town", "person", person)

    def teacher(self, person: str) -> str:
        """The name of a person's teacher."""
        return self._find("teacher", "person", person)

    def birth_year(self, person: str) -> int:
        """The year in which a person was born."""
        return self._find("birth_year", "person", person)

    def _find(self, table, kind, name):
        try:
            return self._facts[table][name.strip().title()]
        except KeyError:
            raise LookupError(f"there is no {kind} called {name!r}") from None

    def cases(self, questions, count):
        return [self._case(*questions[n % len(questions)]) for n in range(count)]

    def choices(self, questions, count):
        facts = self._facts
        people, born, mayor = facts["population"].get, facts["birth_year"].get, facts["mayor"].get
        rules = {
            "larger": lambda *towns: mayor(max(towns, key=people)),
            "older": lambda *persons: facts["home_town"][min(persons, key=born)],
            "threshold": lambda town, other: mayor(town if people(town) > 500 else other),
            "smallest": lambda region: mayor(min(facts["towns"][region], key=people)),
            "either": lambda who: facts["teacher" if born(who) < 1950 else "home_town"][who],
        }
        tables = {"town": "mayor", "person": "teacher", "region": "towns"}
        cases = []
        for question, kinds, rule in (questions[n % len(questions)] for n in range(count)):
            first, *_ = kinds = kinds.split()
            names = self._random.sample([*facts[tables[first]]], len(kinds))
            cases.append({"input": question.format(*names), "expected": rules[rule](*names)})
        return cases

    def _case(self, question, *chains):
        """Drawn again until no name comes up twice, so that no shortcut gives the answer."""
        while True:
            starts, met, expected = [], [], []
            for chain in map(str.split, chains):
                values = [self._random.choice([*self._facts[chain[0]]])]
                starts += values
                for table in chain:
                    found = [self._facts[table][value] for value in values]
                    values = found[0] if table == "towns" else found
                    met += values
                expected += values
            if len({*starts, *met}) == len(starts + met):
                return {"input": question.format(*starts), "expected": " ".join(map(str, expected))}
