"""Shared and partitioned devices, binding conditions, extended resources, and preemption for devices."""

import pytest

from moorage.testing import Harness, container, node, pod
from moorage_plugins.dynamic_resources.ledger import Ledger
from tests.plugins.devices.support import (
    ATTRIBUTES,
    DRIVER,
    GPU,
    allocation,
    ask,
    claim,
    cluster,
    device,
    gpus,
    promised,
    resource,
    selectors,
    settle,
    user,
)
from tests.plugins.devices.test_gangs import members

EXTENDED = "example.com/gpu"


def shared(value="80Gi", **policy):
    capacity = {"value": value} | ({"requestPolicy": policy} if policy else {})
    return device() | {"allowMultipleAllocations": True, "capacity": {"memory": capacity}}


def share(amount, count=1):
    return ask(count, capacity={"requests": {"memory": amount}})


def users(*asks):
    return [each for i, one in enumerate(asks) for each in (claim(f"p{i}", one), user(f"p{i}"))]


def consumed(h):
    promises = h.engine.cluster.index(Ledger).promises.values()
    return [
        each.consumed_capacity.get("memory") for one in promises for each in one.allocation.devices.results
    ]


class TestCapacity:
    @pytest.mark.parametrize(
        ("gpu", "asks", "given"),
        [
            (shared(), [share("50Gi"), share("40Gi"), share("30Gi")], ["50Gi", "30Gi"]),
            (shared(), [ask(), share("1")], ["80Gi"]),
            (shared("1"), [share("600m"), share("400m"), share("1m")], ["600m", "400m"]),
            (
                shared(default="20Gi", validValues=["20Gi", "40Gi"]),
                [ask(), share("21Gi"), share("41Gi")],
                ["20Gi", "40Gi"],
            ),
            (
                shared(default="10Gi", validRange={"min": "10Gi", "step": "8Gi", "max": "26Gi"}),
                [share("1Gi"), share("11Gi"), share("27Gi")],
                ["10Gi", "18Gi"],
            ),
            (device(), [share("81Gi"), share("1Gi"), share("1Gi")], [None]),
            (shared(), [ask(capacity={"requests": {"cores": "1"}})], []),
        ],
    )
    def test_shares_follow_the_policy_and_never_pass_the_whole(self, gpu, asks, given):
        assert consumed(cluster(gpus("a", gpu), *users(*asks))) == given

    def test_a_share_that_is_freed_wakes_a_waiting_pod(self):
        h = cluster(gpus("a", shared()), *users(share("40Gi"), share("40Gi"), share("40Gi")))
        h.delete(pod("p0"))
        settle(h)
        assert sorted(promised(h)) == ["p1", "p2"]

    @pytest.mark.parametrize(("distinct", "given"), [(False, ["a/d0", "a/d0"]), (True, ["a/d0", "a/d2"])])
    def test_two_requests_share_a_device_unless_they_must_be_distinct(self, distinct, given):
        apart = [{"distinctAttribute": f"{DRIVER}/numa"}] * distinct
        other = shared() | {"attributes": {"numa": {"int": 1}}}
        h = cluster(
            gpus("a", shared(), shared(), other),
            claim("p", share("8Gi"), share("8Gi"), constraints=apart),
            user("p"),
        )
        assert promised(h) == {"p": given}


def partition(slots):
    return device(
        numa=slots, consumesCounters=[{"counterSet": "gpu", "counters": {"slots": {"value": str(slots)}}}]
    )


@pytest.mark.parametrize("apart", [False, True])
def test_partitions_fit_their_counters_in_either_layout(apart):
    parts = gpus("a", *map(partition, (7, 4, 3, 2, 2)), slices=1 + apart)
    counters = gpus("a", name="counters", slices=2) if apart else parts
    counters["spec"]["sharedCounters"] = [{"name": "gpu", "counters": {"slots": {"value": "7"}}}]
    h = cluster(parts, counters, *users(ask(3), ask(), ask(1, f"{ATTRIBUTES}.numa == 7")))
    assert promised(h) == {"p0": ["a/d2", "a/d3", "a/d4"]}
    h.delete(pod("p0"), pod("p1"))
    settle(h)
    assert promised(h) == {"p2": ["a/d0"]}


@pytest.mark.parametrize(("nics", "placed"), [((7, 6, 5, 4, 3, 2), True), ((7, 6, 5, 4, 3, 9), False)])
def test_six_gpus_are_each_found_a_nic_on_their_root(nics, placed):
    devices = [*(device(numa=root) for root in range(8)), *(device(numa=root, memory="0") for root in nics)]
    kinds = [ask(1, f"device.capacity['{DRIVER}'].memory.sign() {test} 0") for test in (">", "==")]
    pairs = [{"requests": [f"r{i}", f"r{i + 6}"], "matchAttribute": f"{DRIVER}/numa"} for i in range(6)]
    h = cluster(
        gpus("a", *devices), claim("p", *[kinds[0]] * 6, *[kinds[1]] * 6, constraints=pairs), user("p")
    )
    assert (bool(h.node_of("p")), "too many" in h.message("p")) == (placed, False)


def test_members_that_prefer_two_devices_take_one_each_where_there_are_two():
    h = cluster(gpus("a", device(), device()), *(claim(name, [ask(2), ask(1)]) for name in "pq"), *members())
    assert promised(h) == {"p": ["a/d0"], "q": ["a/d1"]}


@pytest.mark.parametrize("better", "ab")
def test_a_node_that_serves_an_earlier_entry_scores_higher(better):
    slices = [gpus(name, *[device()] * (1 + (name == better))) for name in "ab"]
    assert cluster(*slices, claim("p", [ask(2), ask(1)]), user("p")).node_of("p") == better


@pytest.mark.parametrize(
    ("objects", "told"),
    [
        ([gpus("a", device(), slices=2), claim("p")], "a resource pool is being updated"),
        ([gpus("a", partition(1)), claim("p")], "a counter that their pool does not have"),
        ([gpus("a", device(), nodeName="a", skipNodeOperations=["x"]), claim("p")], "skipNodeOperations"),
        ([gpus("a", device()), claim("p", ask(derivedAttributes=[{"name": "x"}]))], "derivedAttributes"),
        (
            [gpus("a", device() | {"attributes": {"numa": {"ints": [1]}}}), claim("p", same="numa")],
            "are lists",
        ),
    ],
)
def test_what_cannot_be_allocated_is_named(objects, told):
    assert told in cluster(*objects, user("p")).message("p")


@pytest.mark.parametrize(
    "selector", [{"selectors": selectors(f"{ATTRIBUTES}.numa == 0")}, {"deviceClassName": "first"}]
)
def test_an_alpha_taint_rule_selects_by_expression_or_class(selector):
    rule = resource(
        "DeviceTaintRule", "r", deviceSelector=selector, taint={"key": "k", "effect": "NoSchedule"}
    )
    first = resource("DeviceClass", "first", selectors=selectors(f"{ATTRIBUTES}.numa == 0"))
    h = cluster(
        rule | {"apiVersion": "resource.k8s.io/v1alpha3"},
        first,
        gpus("a", device(), device(numa=1)),
        *users(ask(), ask()),
    )
    assert promised(h) == {"p0": ["a/d1"]}


class TestBindingConditions:
    SLOW = device(bindingConditions=["Attached"], bindingFailureConditions=["Broken"])

    def test_a_device_that_needs_no_preparing_comes_first(self):
        assert promised(cluster(gpus("a", self.SLOW, device()), claim("p"), user("p"))) == {"p": ["a/d1"]}

    @pytest.mark.parametrize(
        ("true", "told"), [("Broken", "reports Broken"), ("Other", "within 600 s"), ("Attached", "")]
    )
    def test_an_allocation_that_failed_or_timed_out_is_given_back(self, true, told):
        allocated = allocation("a", "d0") | {"allocationTimestamp": "2020-01-01T00:00:00Z"}
        allocated["devices"]["results"][0] |= {
            key: self.SLOW[key] for key in self.SLOW if key.startswith("binding")
        }
        reported = {
            "driver": DRIVER,
            "pool": "a",
            "device": "d0",
            "conditions": [{"type": true, "status": "True"}],
        }
        h = cluster(
            gpus("a", self.SLOW),
            claim("p") | {"status": {"allocation": allocated, "devices": [reported]}},
            user("p"),
        )
        assert (told in h.message("p"), bool(h.engine.cluster.index(Ledger).chores)) == (True, bool(told))


class TestExtendedResources:
    CLASS = GPU | {"spec": GPU["spec"] | {"extendedResourceName": EXTENDED}}

    @pytest.mark.parametrize("name", [EXTENDED, "deviceclass.resource.kubernetes.io/gpu"])
    def test_a_class_serves_them_from_the_devices_that_claims_use_too(self, name):
        pods = [pod(each, resources={name: 2}) for each in "xy"]
        h = cluster(self.CLASS, gpus("a", device(), device(), device()), *pods, claim("z"), user("z"))
        assert [h.node_of(each) for each in "xyz"] == ["a", None, "a"]
        h.delete(pods[0])
        settle(h)
        assert (h.node_of("y"), h.problems) == ("a", [])

    def test_a_device_plugin_serves_its_own_node(self):
        plugged = node("c", resources={EXTENDED: 1})
        h = cluster(
            self.CLASS,
            plugged,
            gpus("a", device()),
            gpus("c", device()),
            *(pod(each, resources={EXTENDED: 1}) for each in "xyz"),
        )
        assert sorted(h.node_of(each) or "" for each in "xyz") == ["", "a", "c"]
        assert list(promised(h).values()) == [["a/d0"]]

    def test_a_class_that_comes_later_wakes_the_pod(self):
        h = cluster(gpus("a", device()), pod("x", resources={EXTENDED: 1}))
        h.add(self.CLASS)
        settle(h)
        assert h.node_of("x") == "a"

    def test_without_the_plugin_the_pod_waits(self):
        h = Harness(
            config={"profiles": [{"plugins": {"multiPoint": {"disabled": [{"name": "DynamicResources"}]}}}]}
        )
        h.add(self.CLASS, node("a"), gpus("a", device()), pod("x", resources={EXTENDED: 1}))
        h.run()
        assert f"Insufficient {EXTENDED}" in h.message("x")

    @pytest.mark.parametrize(
        ("inits", "apps", "needed"),
        [
            ([2], [1, 1], 2),
            ([2], [1], 2),
            ([1, 2], [], 2),
            ([2, 1], [], 2),
            (["sidecar", 2], [1], 3),
            ([2, "sidecar"], [1], 2),
        ],
    )
    def test_init_containers_take_no_more_devices_than_the_pod_requests(self, inits, apps, needed):
        containers = [
            container(f"c{i}", resources={EXTENDED: 1}, restartPolicy="Always")
            if each == "sidecar"
            else container(f"c{i}", resources={EXTENDED: each})
            for i, each in enumerate(inits + apps)
        ]
        spec = {
            "initContainers": containers[: len(inits)],
            "containers": containers[len(inits) :] or [container()],
        }
        h = cluster(self.CLASS, gpus("a", *[device()] * 4), pod("x", **spec))
        assert [len(each) for each in promised(h).values()] == [needed]

    def test_only_a_device_plugin_serves_the_overhead(self):
        h = cluster(self.CLASS, gpus("a", device()), pod("x", overhead={EXTENDED: "1"}))
        assert f"cannot serve {EXTENDED} to the pod's overhead" in h.message("x")
        h.add(node("c", resources={EXTENDED: 1}))
        settle(h)
        assert h.node_of("x") == "c"

    def test_it_preempts(self):
        h = cluster(self.CLASS, gpus("a", device()), pod("low", resources={EXTENDED: 1}))
        h.add(pod("urgent", resources={EXTENDED: 1}, priority=9))
        h.run()
        h.delete(*map(pod, h.evicted))
        settle(h)
        assert (h.evicted, h.node_of("urgent")) == (["low"], "a")


class TestPreemption:
    def holder(self, name, on, devices, *also, priority=0):
        """Running pods, with the claim that they hold as the server shows it."""
        pods = [user(each, name, nodeName=on, priority=priority) for each in (name, *also)]
        for each in pods:
            each["metadata"]["uid"] = each["metadata"]["name"]
        reserved = [{"resource": "pods", "name": each, "uid": each} for each in (name, *also)]
        return [
            claim(name) | {"status": {"allocation": allocation(on, *devices), "reservedFor": reserved}},
            *pods,
        ]

    def test_it_evicts_once_and_keeps_each_device_as_it_comes_free(self):
        held = [each for i in range(3) for each in self.holder(f"low{i}", "a", [f"d{i}"], priority=i)]
        h = cluster(
            gpus("a", *[device()] * 3),
            *held,
            pod("idle", nodeName="a"),
            claim("p", ask(2)),
            user("p", priority=9),
        )
        for name in ("low0", "low1"):
            h.delete(pod(name))
            settle(h)
            assert h.node_of("p") is None
            h.delete(claim(name))
            h.add(claim(f"again-{name}"), user(f"again-{name}"))
            settle(h)
        assert (sorted(h.evicted), promised(h)) == (["low0", "low1"], {"p": ["a/d0", "a/d1"]})

    def test_all_who_share_a_claim_go_or_none(self):
        objects = [
            gpus("a", device()),
            *self.holder("low", "a", ["d0"], "other"),
            claim("p"),
            user("p", priority=9),
        ]
        assert sorted(cluster(*objects).evicted) == ["low", "other"]
        objects[3]["spec"]["priority"] = 9
        assert cluster(*objects).evicted == []

    def test_a_claim_that_the_preemptor_shares_frees_nothing(self):
        assert (
            cluster(
                gpus("a", device()),
                *self.holder("low", "a", ["d0"]),
                claim("p"),
                user("p", "p", "low", priority=9),
            ).evicted
            == []
        )

    @pytest.mark.parametrize("is_gone", [False, True])
    def test_a_victims_successor_does_not_keep_its_claim_in_use(self, is_gone):
        h = cluster(gpus("a", device()), *self.holder("low", "a", ["d0"]), claim("p"), user("p", priority=9))
        h.delete(*[pod("low")] * is_gone)
        h.add(user("successor", "low"))
        settle(h)
        assert h.node_of("successor") is None
        h.delete(*[pod("low")] * (not is_gone))
        h.patch(claim("low"), status=None)
        settle(h)
        assert (h.evicted, promised(h)) == (["low"], {"p": ["a/d0"]})

    def test_a_gang_evicts_for_all_of_it_or_not_at_all(self):
        held = [*self.holder("x", "a", ["d0"]), *self.holder("y", "b", ["d0"])]
        objects = [gpus("a", device()), gpus("b", device()), claim("p"), claim("q"), *members(priority=9)]
        assert sorted(cluster(*held, *objects).evicted) == ["x", "y"]
        held[-1]["spec"]["priority"] = 9
        assert cluster(*held, *objects).evicted == []

    def test_it_can_be_turned_off(self):
        h = Harness(
            config={
                "profiles": [
                    {"pluginConfig": [{"name": "DynamicResources", "args": {"preemptForDevices": False}}]}
                ]
            }
        )
        h.add(
            GPU,
            node("a"),
            gpus("a", device()),
            *self.holder("low", "a", ["d0"]),
            claim("p"),
            user("p", priority=9),
        )
        h.run()
        assert h.evicted == []
