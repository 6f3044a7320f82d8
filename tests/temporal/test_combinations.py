"""The features that need no journal work on a cluster, each inside a pattern."""

from dagflow.cluster import Temporal
from tests.combinations import features
from tests.combinations.driving import SAMPLE, check, finish
from tests.combinations.features import FEATURES, graph
from tests.support.temporal import workers

# An undo needs a run that fails. Each answer takes seconds here, and other tests cover these waits.
APART = {
    "undo",
    "undo_step",
    "undo_batch",
    "approved_tool",
    "approved_step",
    "signal",
    "deadline_met",
}


def test_the_features_work_together(server, tmp_path):
    cluster = Temporal(server.address, queue="combinations")
    pairs = [pair for pair in SAMPLE if not (FEATURES[pair[0]].needs_journal or pair[0] in APART)]
    flags = ["--graph", features.__file__, "--deps", features.__file__]
    with workers(server.address, tmp_path, *flags, queue="combinations"):
        answers = finish(lambda: [graph(*pair) for pair in pairs], cluster, "together").result()
        check("undo", finish(lambda: graph("undo_step", "mesh"), cluster, "undone-in-a-mesh"))
    for (name, _), answer in zip(pairs, answers, strict=True):
        assert FEATURES[name].says in str(answer)
