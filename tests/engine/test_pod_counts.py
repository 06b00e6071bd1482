"""The counts of pods by selector do not pile up as workloads come and go."""

from moorage import PodCounts, PodSelector, Selector
from moorage.cluster.matching import RECENT_SELECTORS
from moorage.testing import Harness, node, pod


def test_counts_of_departed_workloads_are_dropped_and_the_others_stay_right():
    h = Harness()
    h.add(node("n"), pod("old", labels={"app": "lasting"}, nodeName="n"))
    counts = h.engine.cluster.index(PodCounts)

    def count(app):
        return counts.matching(PodSelector(Selector.of({"app": app})))

    lasting = count("lasting")
    for number in range(5 * RECENT_SELECTORS):
        count(f"gone-{number}")
    h.add(*(pod(app, labels={"app": app}, nodeName="n") for app in ("lasting", "gone-0")))

    assert len(counts._selectors) <= 2 * RECENT_SELECTORS + 1
    assert (lasting["n"], count("gone-0")["n"]) == (2, 1)
