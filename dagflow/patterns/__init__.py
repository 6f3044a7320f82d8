"""Ways to organise agents besides `Team`, and advice on which to use."""

from dagflow.patterns._advice import Advice, choose_architecture
from dagflow.patterns._aggregators import average, best_of, synthesize, vote
from dagflow.patterns._handoffs import handoffs, person
from dagflow.patterns._mesh import mesh
from dagflow.patterns._parallel import parallel
from dagflow.patterns._review import DesignReview, review

__all__ = [
    "Advice",
    "DesignReview",
    "average",
    "best_of",
    "choose_architecture",
    "handoffs",
    "mesh",
    "parallel",
    "person",
    "review",
    "synthesize",
    "vote",
]
