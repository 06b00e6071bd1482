"""Limits, guarantees and shares."""

import gc
from collections import Counter

import pytest

from moorage.testing import Harness, node, pod
from moorage_plugins.reservations import Reservations
from moorage_plugins.team_quotas import TeamQuotas
from moorage_plugins.team_quotas.reporting import statuses
from moorage_plugins.team_quotas.teams import Team
from moorage_plugins.team_quotas.usage import Usage
from tests.plugins.devices.support import GPU as GPU_CLASS
from tests.plugins.devices.support import ask, claim, device, gpus, user
from tests.plugins.support import rules

GPU = "nvidia.com/gpu"


def quota(name, guaranteed=None, limit=None, **spec):
    amounts = {
        key: {GPU: value}
        for key, value in (("guaranteed", guaranteed), ("limit", limit))
        if value is not None
    }
    spec = {"namespaces": [name], **amounts, **spec}
    return {"apiVersion": "moorage.dev/v1", "kind": "TeamQuota", "metadata": {"name": name}, "spec": spec}


def job(team, name, gpus=1, pods=1, **spec):
    asks = rules(gang=str(name), gang_size=str(pods)) if pods > 1 else None
    spec = {"restartPolicy": "Never", **spec}
    return [
        pod(f"{name}-{i}", namespace=team, resources={GPU: gpus}, annotations=asks, **spec)
        for i in range(pods)
    ]


def jobs(team, count, **fields):
    return [each for i in range(count) for each in job(team, f"{team}{i}", **fields)]


def cluster(*manifests, nodes=2, size=4, **options):
    h = Harness(TeamQuotas, Reservations, **options)
    h.add(*(node(f"n{i}", resources={GPU: size}) for i in range(nodes)), *manifests)
    h.run()
    return h


def use(h):
    used = Counter()
    for each in h.engine.cluster.pods.values():
        used[each.namespace] += each.requests.get(GPU, 0)
    return dict(used)


def settle(h, *more):
    """Victims go, and are not made again."""
    h.add(*more)
    for _ in range(4):
        h.advance(11)
        h.run()
        h.delete(
            *(
                pod(each.name, namespace=each.namespace)
                for each in list(h.engine.cluster.pods.values())
                if each.terminating
            )
        )
    assert h.problems == []
    return use(h)


def reason(h, key):
    return h.pod(key).status.condition("PodScheduled").reason


class TestLimits:
    def test_a_pod_past_it_says_so_and_goes_when_there_is_room(self):
        h = cluster(quota("a", limit=2), *(pods := jobs("a", 3)))
        assert (reason(h, "a/a2-0"), use(h)) == ("QuotaExceeded", {"a": 2})
        assert "it uses 2 of its limit of 2, and 1 more" in h.message("a/a2-0")
        h.delete(pods[0])
        h.run()
        assert h.node_of("a/a2-0")

    def test_a_gang_counts_whole_and_so_do_other_schedulers_pods(self):
        theirs = job("a", "theirs", nodeName="n0", schedulerName="default-scheduler")
        h = cluster(quota("a", limit=3), *theirs, *job("a", "g", pods=3))
        assert (reason(h, "a/g-0"), use(h)) == ("QuotaExceeded", {"a": 1})
        h.patch(quota("a"), spec={"limit": {GPU: 4}})
        assert settle(h) == {"a": 4}

    def test_a_parents_holds_for_its_teams_together(self):
        h = cluster(
            quota("org", limit=3), *(quota(each, parent="org") for each in "ab"), *jobs("a", 3), *jobs("b", 3)
        )
        assert sorted(use(h).values()) == [1, 2]

    def test_devices_count_by_class_and_a_shared_claim_once(self):
        limited = quota("default", namespaces=["default"])
        limited["spec"]["limit"] = {"gpu.deviceclass.resource.k8s.io/devices": 2}
        h = cluster(
            limited,
            GPU_CLASS,
            gpus("n0", *[device()] * 4),
            claim("x", ask(2)),
            claim("z"),
            user("x"),
            user("y", "x"),
            user("z"),
        )
        assert [bool(h.node_of(each)) for each in "xyz"] == [True, True, False]


class TestMembership:
    def test_where_several_teams_list_the_namespace_the_pod_must_choose(self):
        group = {
            "apiVersion": "scheduling.volcano.sh/v1beta1",
            "kind": "PodGroup",
            "metadata": {"name": "v", "namespace": "s"},
        }
        queued = pod("queued", namespace="s", annotations={"scheduling.k8s.io/group-name": "v"})
        teams = [quota(each, namespaces=["s"]) for each in "ab"]
        h = cluster(*teams, *job("s", "unsure"), *job("s", "sure", labels={"moorage.dev/team": "a"}), queued)
        settle(h, group | {"spec": {"minMember": 1, "queue": "b"}})
        assert "moorage.dev/team, with one of a, b" in h.message("s/unsure-0")
        assert {name: len(team.pods) for name, team in h.engine.cluster.index(Usage).teams.items()} == {
            "a": 1,
            "b": 1,
        }

    @pytest.mark.parametrize(
        ("spec", "told"),
        [
            ({"parent": "none"}, "does not exist"),
            ({"parent": "a"}, "circle"),
            ({"limits": 3}, "is unknown"),
            ({"guaranteed": 3, "limit": 2}, "than its limit"),
        ],
    )
    def test_a_quota_that_makes_no_sense_holds_up_only_its_own_pods(self, spec, told):
        h = cluster(quota("a", **spec), quota("b"), *jobs("a", 1), *jobs("b", 1), *jobs("free", 1))
        assert (use(h), told in h.message("a/a0-0")) == ({"b": 1, "free": 1}, True)
        found = {
            team.name: status for team, status in statuses(h.engine.cluster.index(Usage), [h.pod("a/a0-0")])
        }
        assert (told in found["a"]["problem"], found["a"]["waiting"], found["b"]["used"][GPU]) == (
            True,
            1,
            "1",
        )


class TestOrder:
    def test_guarantees_come_first_then_weights_and_priority_counts_for_nothing(self):
        teams = quota("a", weight=2), quota("b"), quota("c", guaranteed=6)
        h = cluster(*teams, *jobs("b", 12, priority=9), *jobs("a", 12), *jobs("c", 6), nodes=3)
        assert (use(h), h.evicted) == ({"a": 4, "b": 2, "c": 6}, [])

    def test_shares_hold_level_by_level(self):
        teams = quota("org"), quota("a", parent="org"), quota("b", parent="org"), quota("c")
        assert use(cluster(*teams, *(each for team in "abc" for each in jobs(team, 8)))) == {
            "a": 2,
            "b": 2,
            "c": 4,
        }

    def test_a_guarantee_comes_first_under_a_parent_that_has_none(self):
        h = cluster(quota("org"), quota("a", 6, parent="org"), quota("b"), *jobs("b", 8), *jobs("a", 8))
        assert (use(h), h.evicted) == ({"a": 6, "b": 2}, [])

    @pytest.mark.parametrize("others", [[], [quota("idle")]])
    def test_a_parents_own_pods_share_with_its_teams(self, others):
        h = cluster(quota("org"), quota("a", parent="org"), *others, *jobs("org", 8), *jobs("a", 8))
        assert use(h) == {"org": 4, "a": 4}

    def test_a_pod_of_no_team_goes_by_its_priority(self):
        h = cluster(
            quota("a", guaranteed=8), *jobs("a", 8), *jobs("free", 2, priority=9, preemptionPolicy="Never")
        )
        assert use(h) == {"a": 6, "free": 2}


class TestReclaim:
    def test_a_team_gets_its_guarantee_back_at_any_priority_and_no_more(self):
        h = cluster(quota("a", 4), quota("b", 4), *jobs("b", 8, priority=9))
        assert (settle(h, *jobs("a", 8)), len(h.evicted)) == ({"a": 4, "b": 4}, 4)

    def test_a_gang_takes_it_back_in_one_plan_unless_it_is_larger(self):
        for pods, expected in [(3, {"b": 8}), (2, {"a": 4, "b": 4})]:
            h = cluster(quota("a", 4), quota("b", 4), *jobs("b", 8))
            assert settle(h, *job("a", "g", gpus=2, pods=pods)) == expected

    def test_no_team_is_left_under_its_guarantee(self):
        h = cluster(quota("a", 4), quota("b", 6), *jobs("b", 8))
        assert (settle(h, *job("a", "large", gpus=4)), h.evicted) == ({"b": 8}, [])

    def test_unless_the_borrower_cannot_be_split(self):
        h = cluster(quota("a", 2), quota("b", 6), *jobs("b", 2, gpus=4))
        assert settle(h, *job("a", "small", gpus=2)) == {"a": 2, "b": 4}

    def test_borrowers_do_not_evict_each_other_and_pods_of_no_team_are_not_reclaimed(self):
        h = cluster(quota("a", 0), quota("b", 0), quota("c", 8), *jobs("b", 4), *jobs("free", 4))
        assert settle(h, *job("a", "urgent", priority=0)) == {"b": 4, "free": 4}
        assert settle(h, *jobs("c", 8)) == {"c": 4, "free": 4}

    def test_priority_preempts_within_a_team_but_not_between_two(self):
        h = cluster(quota("a", 4), quota("b", 4), *jobs("a", 4), *jobs("b", 4))
        assert (settle(h, *job("a", "urgent", priority=9)), [each[0] for each in h.evicted]) == (
            {"a": 4, "b": 4},
            ["a"],
        )

    def test_a_resource_that_is_not_guaranteed_makes_no_borrower(self):
        a = quota("a", 4)
        a["spec"]["guaranteed"]["cpu"] = 8
        h = cluster(a, quota("b", 4), *jobs("b", 4, cpu=2))
        assert (settle(h, *job("a", "x", cpu=1)), h.evicted) == ({"b": 4}, [])

    def test_a_parents_guarantee_serves_its_teams(self):
        h = cluster(quota("org", 4), quota("a", parent="org"), quota("b", 4), *jobs("b", 8))
        assert settle(h, *jobs("a", 8)) == {"a": 4, "b": 4}

    @pytest.mark.parametrize("pods", [1, 2])
    def test_it_is_taken_from_a_sibling_that_has_used_up_the_parents_limit(self, pods):
        teams = quota("org", limit=4), *(quota(each, 2, parent="org") for each in "ab")
        h = cluster(*teams, *jobs("b", 6, priority=9), nodes=4)
        assert (settle(h, *job("a", "x", pods=pods)), len(h.evicted)) == ({"a": pods, "b": 4 - pods}, pods)

    def test_a_raised_guarantee_is_taken_back_at_once(self):
        h = cluster(quota("a", 0), quota("b", 4), *jobs("b", 8))
        settle(h, *jobs("a", 2))
        h.patch(quota("a"), spec={"guaranteed": {GPU: 2}})
        assert settle(h) == {"a": 2, "b": 6}

    def test_an_urgent_borrower_stays_off_the_room_that_is_being_cleared(self):
        h = cluster(quota("a", 4), quota("b", 0), *jobs("b", 4), nodes=1)
        h.add(*job("a", "large", gpus=4))
        h.run()
        h.add(*job("b", "urgent", priority=9))
        h.run()
        h.delete(pod(h.evicted[0], namespace="b"))
        assert (settle(h), len(h.evicted)) == ({"a": 4}, 4)

    def test_what_a_preemptor_needs_of_the_limit_is_kept_for_it(self):
        h = cluster(quota("a", limit=4), *job("free", "x", 4), *job("free", "y", 3))
        h.add(*job("a", "urgent", 4, priority=9))
        h.run()
        h.add(
            *job("a", "small", nodeSelector={"kubernetes.io/hostname": "n2"}), node("n2", resources={GPU: 1})
        )
        h.run()
        assert (settle(h)["a"], reason(h, "a/small-0")) == (4, "QuotaExceeded")

    def test_the_devices_of_a_leaving_pod_are_no_longer_borrowed(self):
        team, name = quota("default"), "gpu.deviceclass.resource.k8s.io/devices"
        team["spec"]["guaranteed"] = {name: 1}
        h = cluster(team, GPU_CLASS, gpus("n0", *[device()] * 2), *map(claim, "xy"), *map(user, "xy"))
        h.patch(pod("x"), metadata={"deletionTimestamp": "2025-01-01T00:00:30Z"})
        [(_, status)] = statuses(h.engine.cluster.index(Usage), [])
        assert (status["used"][name], status["borrowed"]) == ("2", {})

    def test_with_no_guarantee_all_is_shown_as_borrowed(self):
        h = cluster(quota("a", limit=3), *jobs("a", 2))
        [(_, status)] = statuses(h.engine.cluster.index(Usage), [])
        assert status["borrowedText"] == f"{GPU}=2"

    def test_two_profiles_share_the_teams(self):
        config = {"profiles": [{"schedulerName": name} for name in ("moorage", "other")]}
        teams = quota("a", 4, 5), quota("b", weight=3), quota("c")
        h = cluster(*teams, *jobs("c", 8), *jobs("b", 8, schedulerName="other"), config=config)
        assert use(h) == {"b": 6, "c": 2}
        theirs = job("a", "theirs", pods=2, schedulerName="other")
        assert settle(h, *theirs, *jobs("a", 4))["a"] == 4


def test_the_teams_of_replaced_quotas_are_freed_without_the_cycle_collector():
    """The daemon seldom runs it, and an old team holds every pod that it had."""
    h = cluster(quota("a-root"), quota("a", 2, parent="a-root"), *jobs("a", 2), validate=False)
    gc.collect()
    gc.disable()
    try:
        for guaranteed in range(3, 8):
            h.add(quota("a", guaranteed, parent="a-root"), *job("a", f"late{guaranteed}"))
            h.run()
        gc.set_debug(gc.DEBUG_SAVEALL)
        gc.collect()
        assert [each.name for each in gc.garbage if isinstance(each, Team)] == []
    finally:
        gc.set_debug(0)
        gc.garbage.clear()
        gc.enable()
