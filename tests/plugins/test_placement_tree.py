from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from moorage.testing import Harness, node, pod
from moorage.testing.manifests import member
from tests.plugins.support import HOST, ZONE, deployment, in_zones, revision, spread, stateful_set

KEYS = ["dc", "row", "rack"]


def placed(h, db):
    h.add(db, *(member(db, i) for i in range(db["spec"]["replicas"])))
    h.run()
    return h


def best_nodes(nodes, levels, members, room):
    """The rule as a walk down the tree: every node at which some choice among tied branches would end."""
    usable = [name for name in nodes if members[name] < room[name]]
    if not levels:
        return {name for name in usable if members[name] == min(members[each] for each in usable)}
    (way, key), *lower = levels
    branches = {}
    for name, labels in nodes.items():
        branches.setdefault(labels.get(key), {})[name] = labels
    sizes = {
        value: sum(members[name] for name in branch)
        for value, branch in branches.items()
        if branch.keys() & set(usable)
    }
    best = (min if way == "spread" else max)(sizes.values(), default=0)
    return set().union(
        *(best_nodes(branches[value], lower, members, room) for value in sizes if sizes[value] == best)
    )


@settings(max_examples=80, derandomize=True, deadline=None)
@given(
    shape=st.lists(
        st.tuples(st.dictionaries(st.sampled_from(KEYS), st.sampled_from("xyz")), st.integers(0, 4)),
        min_size=1,
        max_size=12,
    ),
    ways=st.lists(st.sampled_from(["spread", "pack"]), min_size=1, max_size=3),
)
def test_every_choice_is_one_that_a_recursive_walk_allows(shape, ways):
    nodes = {f"n{i}": labels for i, (labels, _) in enumerate(shape)}
    room = {f"n{i}": pods for i, (_, pods) in enumerate(shape)}
    levels = list(zip(ways, KEYS, strict=False))
    h, db = Harness(validate=False), stateful_set(15, placement=",".join(map("=".join, levels)))
    h.add(
        db, *(node(name, labels=nodes[name], pods=room[name], cpu=2 + 7 * i) for i, name in enumerate(nodes))
    )
    members = Counter()
    for i in range(15):
        allowed = best_nodes(nodes, levels, members, room)
        h.add(member(db, i))
        chosen = h.step().node
        assert chosen in (allowed or {None})
        members[chosen] += 1


def test_when_some_branches_are_full_the_rest_take_the_remaining_replicas():
    h = Harness()
    h.add(node("a", zone="a", pods=1), node("b", zone="b", pods=2), node("c", zone="c"))
    assert spread(placed(h, stateful_set(10, placement=f"spread={ZONE}"))) == {"a": 1, "b": 2, "c": 7}


def test_row_1_of_east_is_not_row_1_of_west():
    h, db = Harness(), stateful_set(9, placement="spread=dc, spread=row")
    h.add(*(node(f"{dc}{row}", labels={"dc": dc, "row": row}) for dc in ("east", "west") for row in "12"), db)
    h.add(
        *(member(db, i, nodeName=name) for i, name in enumerate(["west1", "west1", "west1", "east2"])),
        member(db, 8),
    )
    h.run()
    assert h.node_of("db-8") == "east1"


@pytest.mark.parametrize(("replicas", "shares"), [(3, (2, 1)), (9, (6, 3)), (12, (8, 4))])
def test_weights_make_shares_proportional(replicas, shares):
    h = placed(
        in_zones("ab"), stateful_set(replicas, placement=f"spread={ZONE}", spread_weights=f"{ZONE}=b:2")
    )
    assert (spread(h)["b"], spread(h)["a"]) == shares


def test_a_rolling_update_ends_even_whichever_old_pods_go_first():
    h, web = in_zones("ab"), deployment(10, placement=f"spread={ZONE}")
    old, new = revision(web, "old"), revision(web, "new")
    h.add(web, old, new, *(member(old, i, nodeName="a0" if i < 5 else "b0") for i in range(10)))
    for i in range(10):
        h.delete(member(old, i))
        h.add(member(new, i))
        h.run()
    assert spread(h) == {"a": 5, "b": 5}


def test_max_per_is_a_requirement_that_wakes_when_a_member_goes():
    h = in_zones("ab")
    h.add(node("bare"))
    placed(h, stateful_set(4, max_per=f"{HOST}=2, {ZONE}=1"))
    assert spread(h) == {"a": 1, "b": 1}
    assert "2 zone a already holds 1 members; max-per allows 1" in h.message("db-2")
    assert f"1 node(s) lack the label {ZONE}" in h.message("db-2")
    h.delete(pod("db-0"))
    h.run()
    assert h.node_of("db-2")
