"""High availability for members whose data ties them to a zone."""

import pytest

from moorage.testing import Harness, node
from tests.plugins.volumes.support import (
    DRIVER,
    ZONE,
    affinity,
    bound,
    claim,
    database,
    replica,
    storage_class,
)

DB = database(3)


def tied_to(zones, owner=DB):
    """Members have their data in these zones, in order, and none runs. Further members have none yet."""
    h = Harness()
    h.add(*(node(zone, zone=zone) for zone in "abc"), storage_class("fast", DRIVER), owner)
    h.add(*(claim(f"data-db-{ordinal}", of="fast") for ordinal in range(4)))
    for ordinal, zone in enumerate(zones):
        h.add(*bound(f"data-db-{ordinal}", nodeAffinity=affinity(ZONE, *zone)))
    return h


def test_a_fresh_member_leaves_the_zones_of_absent_members_to_them():
    h = tied_to("ab")
    h.add(replica(DB, 2))
    h.run()
    h.add(replica(DB, 0), replica(DB, 1))
    h.run()
    assert [h.node_of(f"db-{ordinal}") for ordinal in range(3)] == ["a", "b", "c"]
    assert [reason for reason, _ in h.events("db-0")] == ["Scheduled"]


@pytest.mark.parametrize(
    "untie",
    [
        lambda h: h.delete(claim("data-db-0")),
        lambda h: h.patch(DB, spec={"ordinals": {"start": 1}}),
        lambda h: h.patch(bound("data-db-0")[0], spec={"nodeAffinity": None}),
    ],
    ids=["its claim goes", "it is no longer wanted", "its volume reaches everywhere"],
)
def test_a_fresh_member_waits_until_an_absent_one_is_untied(untie):
    h = tied_to("ab")
    h.delete(node("c"))
    h.add(replica(DB, 2))
    h.run()
    assert "zone a already holds 1 of 3 members" in h.message("db-2")
    untie(h)
    h.run()
    assert h.node_of("db-2") == "a"


def test_a_member_is_let_back_in_past_the_cap_with_a_warning():
    h = tied_to("aab")
    h.add(replica(DB, 0), replica(DB, 1))
    h.run()
    assert (h.node_of("db-0"), h.node_of("db-1")) == ("a", "a")
    assert "holds 2 of 3 members; quorum allows 1" in dict(h.events("db-1"))["HighAvailabilityCapExceeded"]


def test_a_volume_that_spans_zones_ties_nobody():
    h = tied_to(["a", "ab", "ab"])
    h.add(replica(DB, 1), replica(DB, 2))
    h.run()
    assert (h.node_of("db-1"), h.node_of("db-2")) == ("b", None)


def test_restarts_during_a_zone_outage_do_not_drain_the_other_zones():
    store = database(6, ha="copies=3")
    h = tied_to("aabbcc", store)
    h.delete(node("c"))
    h.add(*(replica(store, ordinal) for ordinal in range(6)))
    h.run()
    assert [h.node_of(f"db-{ordinal}") for ordinal in range(6)] == ["a", "a", "b", "b", None, None]
