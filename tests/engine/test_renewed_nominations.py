"""A nomination that is only renewed is no news to the other preemptors on its node."""

from moorage.testing import Harness, node, pod
from tests.plugins.support import rules


def test_a_gang_and_a_pod_whose_priority_lies_between_its_members_do_not_wake_each_other():
    h, gang = Harness(), rules(gang="g", gang_size="2")
    h.add(node("n"), pod("victim", cpu=4, priority=-1, nodeName="n"))
    h.add(pod("high", cpu=1, priority=7, annotations=gang), pod("low", cpu=1, priority=0, annotations=gang))
    h.run()
    h.add(pod("between", cpu=1, priority=5))
    assert not all(h.step() for _ in range(20))
    h.delete(pod("victim"))
    h.advance(11)
    h.run()
    assert [h.node_of(name) for name in ("high", "low", "between")] == ["n"] * 3
