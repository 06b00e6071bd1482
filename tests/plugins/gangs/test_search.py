"""A gang is placed whenever it can be, at the least cost, and as close together as it asks."""

from collections import Counter

import pytest

from moorage import Plugin, Status
from moorage.testing import Harness, node, pod
from moorage.testing.manifests import container
from tests.plugins.gangs.brute_force import compare
from tests.plugins.support import HOST, ZONE, rules
from tests.plugins.test_gangs import gang, names, run, running

GPU, RACK, BLOCK = "example.com/gpu", "example.com/rack", "example.com/block"


def unlike(*requests, size=None, **more):
    asks = rules(gang="g", gang_size=str(size or len(requests)), **more)
    return [
        pod(f"g-{i}", annotations=asks, containers=[{"name": "main", "resources": {"requests": each}}])
        for i, each in enumerate(requests)
    ]


def machine(name, cpu, gpus=0, **labels):
    made = node(name, cpu=cpu, labels=labels)
    made["status"]["allocatable"][GPU] = str(gpus)
    return made


@pytest.mark.parametrize(
    ("nodes", "requests"),
    [
        ([(4,), (3,)], [{"cpu": 3}, {"cpu": 2}, {"cpu": 2}]),
        ([(8, 8), (8, 8)], [{GPU: each} for each in (4, 4, 3, 3, 2)]),
        ([(64, 8), (64, 8)], [{"cpu": 40}, {"cpu": 30, GPU: 4}, {"cpu": 30, GPU: 4}]),
        ([(8, 8)] * 20, [{GPU: each} for each in (4, 4, 3, 3, 2) * 10]),
    ],
)
def test_members_that_fit_only_one_way(nodes, requests):
    h = run(*(machine(f"m{i}", *each) for i, each in enumerate(nodes)), *unlike(*requests), nodes=0)
    assert len(running(h)) == len(requests)


def test_a_gang_that_keeps_to_one_zone_by_affinity_finds_the_zone_that_is_large_enough():
    term = {"topologyKey": ZONE, "labelSelector": {"matchLabels": {"app": "g"}}}
    affinity = {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    nodes = [
        node(f"{zone}{i}", zone=zone, cpu=cpu)
        for zone, size, cpu in [("a", 15, 7), ("b", 16, 4)]
        for i in range(size)
    ]
    assert len(running(run(*nodes, *gang("g", 16, labels={"app": "g"}, affinity=affinity), nodes=0))) == 16


def test_a_search_that_gave_up_says_so():
    port = {"ports": [{"containerPort": 80, "hostPort": 80}]}
    members = gang("g", 12)
    for i, each in enumerate(members):
        each["spec"]["containers"] = [container(cpu=f"{100 + i}m") | port]
    assert "gave up" in run(*members, nodes=11).message("g-0")
    assert "cannot be placed whole" in run(*gang("g", 40, containers=[container() | port]), nodes=39).message(
        "g-0"
    )


def test_if_only_the_minimum_fits_the_most_urgent_are_in_it():
    members = unlike({"cpu": 2}, {"cpu": 2}, {"cpu": 4}, {"cpu": 1}, size=2)
    members[3]["spec"]["priority"], members[2]["spec"]["priority"] = 9, 5
    h = run(node("n", cpu=4), *members, nodes=0)
    assert ("g-3" in running(h), len(running(h)), h.evicted) == (True, 2, [])


def test_a_gang_that_fits_without_evictions_evicts_nobody():
    members = [
        each | {"spec": each["spec"] | {"priority": 9}} for each in unlike({"cpu": 3}, {"cpu": 2}, {"cpu": 2})
    ]
    h = run(node("a", cpu=4), node("b", cpu=3), node("c"), pod("low", cpu=4, nodeName="c"), *members, nodes=0)
    assert (h.evicted, len(running(h))) == ([], 4)


def test_no_hint_is_missed_for_a_gang_that_a_quota_refuses():
    class Quota(Plugin):
        def pre_filter(self, pod):
            return Status.unschedulable("over quota") if len(self.cluster.pods) >= 2 else None

    h = run(*gang("g", 3, cpu=1), plugins=[Quota])
    h.add(node("more"))
    h.run()
    assert "over quota" in h.message("g-0")


def test_a_placement_is_found_whenever_brute_force_finds_one():
    results = compare(range(120), preempting=False)
    assert len(results) > 40
    assert [seed for seed, (found, best) in results.items() if found != best] == []


def test_victims_cost_what_brute_force_finds():
    results = compare(range(120), preempting=True)
    evicting = [pair for pair in results.values() if pair[1][2]]
    assert len(evicting) > 25
    assert [seed for seed, (found, best) in results.items() if found is None or found[0] > best[0]] == []
    assert sum(found == best for found, best in evicting) >= 0.95 * len(evicting)


class TestVictims:
    def placed(self, name, homes, size=None, more=None, **fields):
        members = gang(name, size or len(homes), count=len(homes), more=more, **fields)
        return [
            each | {"spec": each["spec"] | {"nodeName": f"n{at}"}}
            for each, at in zip(members, homes, strict=True)
        ]

    @pytest.mark.parametrize(("guarded", "evicted"), [(False, "b"), (True, "a")])
    def test_the_cheaper_rack_goes_unless_a_budget_guards_it(self, guarded, evicted):
        racks = {"a": 900, "b": 100}
        nodes = [node(f"{rack}{i}", labels={RACK: rack}) for rack in racks for i in range(2)]
        pods = [
            pod(f"{rack}-{i}", cpu=4, nodeName=f"{rack}{i}", priority=racks[rack], labels={"app": rack})
            for rack in racks
            for i in range(2)
        ]
        budget = {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": "b"}}
        budget["spec"] = {"selector": {"matchLabels": {"app": "b" if guarded else "none"}}}
        h = run(
            *nodes, *pods, budget, *gang("g", 2, priority=1000, more={"gang_topology_key": RACK}), nodes=0
        )
        assert sorted(h.evicted) == [f"{evicted}-0", f"{evicted}-1"]
        assert f"fits in {RACK}={evicted} once" in h.message("g-0")

    @pytest.mark.parametrize(("gangs", "size"), [(2, 2), (4, 4), (40, 8)])
    def test_as_few_gangs_as_possible_are_broken(self, gangs, size):
        others = [each for i in range(gangs) for each in self.placed(f"r{i}", range(i, gangs * size, gangs))]
        h = run(*others, *gang("g", size, priority=9), nodes=gangs * size)
        assert list(Counter(name.partition("-")[0] for name in h.evicted).values()) == [size]

    @pytest.mark.parametrize("nodes", [3, 700])
    def test_a_lone_pod_goes_before_a_member(self, nodes):
        h = Harness(validate=False)
        h.add(*(node(f"n{i}") for i in range(nodes)), *self.placed("r", range(nodes - 1)))
        h.add(pod("lone", cpu=4, nodeName=f"n{nodes - 1}"), pod("urgent", cpu=4, priority=9))
        h.run()
        assert h.evicted == ["lone"]

    def test_a_surplus_member_goes_before_a_needed_one(self):
        h = run(
            *self.placed("a", [0, 1]),
            *self.placed("b", [2, 3, 4], size=2),
            pod("urgent", cpu=4, priority=9),
            nodes=5,
        )
        assert [name[0] for name in h.evicted] == ["b"]

    @pytest.mark.parametrize(("highest", "evicted"), [(0, ["r-0", "r-1", "r-2"]), (9, [])])
    def test_a_gang_may_ask_to_be_evicted_whole_or_not_at_all(self, highest, evicted):
        members = self.placed("r", range(3), size=2, more={"gang_disruption": "all"})
        members[2]["spec"]["priority"] = highest
        assert sorted(run(*members, pod("urgent", cpu=4, priority=9), nodes=3).evicted) == evicted


class TestPreferredTopology:
    def place(self, racks, size, more=None, **fields):
        """`racks` gives each one's number of nodes. The first letter of its name is its block."""
        nodes = [
            node(f"{rack}-{i}", labels={RACK: rack[1:], BLOCK: rack[0]})
            for rack, count in racks.items()
            for i in range(count)
        ]
        members = gang(
            "g", size, more={"gang_preferred_topology": f"{RACK}, {BLOCK}", **(more or {})}, **fields
        )
        h = run(*nodes, *members, nodes=0)
        return h, dict(Counter((h.node_of(name) or "")[:2] for name in names(members)))

    @pytest.mark.parametrize(
        ("racks", "size", "expected"),
        [
            ({"a1": 6, "a2": 3, "b1": 4, "b2": 2}, 4, {"b1": 4}),
            ({"a1": 4, "a2": 4, "b1": 3, "b2": 2, "b3": 1}, 5, {"b1": 3, "b2": 2}),
            (
                {"a1": 4, "a2": 4, "b1": 1, "b2": 1, "b3": 1, "c1": 3, "d1": 2},
                11,
                {"a1": 4, "a2": 4, "c1": 3},
            ),
            ({"a1": 2, "b1": 2}, 5, {"": 5}),
        ],
    )
    def test_it_takes_as_few_domains_as_it_can(self, racks, size, expected):
        assert self.place(racks, size)[1] == expected

    def test_a_rule_of_one_a_node_is_counted_with(self):
        assert self.place({"a1": 2, "a2": 2, "b1": 4}, 4, {"max_per": f"{HOST}=1"}, cpu=1)[1] == {"b1": 4}

    def test_it_chooses_among_and_within_the_required_domains(self):
        racks = {"a1": 2, "a2": 2, "a3": 2, "b1": 5, "b2": 3, "c1": 4}
        assert self.place(racks, 5, {"gang_topology_key": BLOCK})[1] == {"b1": 5}
        assert self.place(racks, 9, {"gang_topology_key": BLOCK})[1] == {"": 9}

    def test_it_evicts_nobody_and_a_replacement_joins_the_others(self):
        h, homes = self.place({"a1": 3, "b1": 9}, 2, priority=9)
        [replacement] = gang("g", 2, count=1, more={"gang_preferred_topology": f"{RACK}, {BLOCK}"})
        h.add(replacement)
        h.run()
        assert (homes, h.node_of("g-0")[:2], h.evicted) == ({"a1": 2}, "a1", [])


def test_room_that_is_too_little_for_a_gang_does_not_wake_it():
    nodes = [node(f"{rack}{i}", labels={RACK: rack}) for rack in "ab" for i in range(3)]
    busy = [pod(f"on-{name}", cpu=4, nodeName=name) for name in names(nodes)]
    h = run(*nodes, *busy, *gang("g", 2, more={"gang_topology_key": RACK}), nodes=0)
    for each, attempts in [(busy[0], 0), (busy[3], 0), (busy[4], 1)]:
        h.delete(each)
        h.advance(20)
        assert len(h.run()) == attempts
    assert {h.node_of("g-0"), h.node_of("g-1")} == {"b0", "b1"}


def test_a_small_gang_can_evict_a_large_one_that_goes_whole():
    h, large = Harness(validate=False), TestVictims().placed("r", range(700), more={"gang_disruption": "all"})
    h.add(*(node(f"n{i}") for i in range(700)), *large, *gang("g", 2, priority=9))
    h.step()
    assert len(h.evicted) == 700


def test_a_rack_that_takes_the_further_members_too_comes_first():
    nodes = [
        node(f"{rack}{i}", labels={RACK: rack}) for rack, size in (("a", 2), ("b", 4)) for i in range(size)
    ]
    assert len(running(run(*nodes, *gang("g", 2, count=4, more={"gang_topology_key": RACK}), nodes=0))) == 4
