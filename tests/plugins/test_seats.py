"""A held seat lasts through what can go wrong on the member's way back."""

from moorage import Status
from moorage.testing import Harness, node, pod
from moorage.testing.manifests import member
from tests.plugins.support import ZONE, in_zones, stateful_set


def test_a_seat_keeps_the_members_place_under_its_zones_cap():
    h, db = in_zones("a"), stateful_set(3, stable="required", ha="quorum", ha_topology_key=ZONE)
    h.add(db, member(db, 0, nodeName="a0"), member(db, 1))
    h.run()
    h.delete(pod("db-0"))
    h.run()
    h.add(member(db, 0))
    h.run()
    assert (h.node_of("db-0"), h.node_of("db-1")) == ("a0", None)


def with_a_rival():
    h, db = Harness(), stateful_set(1, cpu=1, stable="required")
    h.add(node("home", cpu=1), db, member(db, 0, nodeName="home"), pod("rival", cpu=1))
    h.run()
    return h, db


def test_a_seat_outlasts_a_failed_binding():
    h, db = with_a_rival()
    h.auto_bind = False
    h.add(member(db, 0))
    h.run()
    h.finish_binding("db-0", Status.error("denied"))
    h.run()
    h.advance(1)
    h.run()
    assert h.binding == ["default/db-0"]


def test_a_member_that_fails_keeps_its_seat():
    h, _ = with_a_rival()
    h.patch(pod("db-0"), status={"phase": "Failed"})
    h.run()
    assert h.node_of("rival") is None
