import pytest

from moorage.testing import node
from moorage_plugins.dynamic_resources import search
from tests.plugins.devices.support import (
    ATTRIBUTES,
    CAPACITY,
    DRIVER,
    allocation,
    ask,
    claim,
    cluster,
    device,
    gpus,
    promised,
    resource,
    settle,
    user,
)

TAINT = {"key": "broken", "value": "fan", "effect": "NoSchedule"}
SMALL = f"{CAPACITY}.memory.isLessThan(quantity('40Gi'))"


@pytest.mark.parametrize(
    ("expression", "matches"),
    [
        (f"{CAPACITY}.memory == quantity('81920Mi')", True),
        (f"{CAPACITY}.memory.compareTo(quantity('80G')) > 0", True),
        (f"{CAPACITY}.memory.sub(quantity('79Gi')).add(1).asInteger() == 1073741825", True),
        (SMALL, False),
        (f"{ATTRIBUTES}.firmware.isGreaterThan(semver('1.9.0'))", True),
        (f"{ATTRIBUTES}.firmware.isLessThan(semver('1.10.0'))", True),
        (f"{ATTRIBUTES}.firmware.isGreaterThan(semver('1.10.0-rc.10'))", False),
        (f"cel.bind(gpu, {ATTRIBUTES}, gpu.numa == 0 && gpu.firmware.minor() == 10)", True),
        ("!has(device.attributes['other.example.com'].numa)", True),
        (
            "'other.example.com' in device.attributes && device.attributes['other.example.com'].numa == 0",
            False,
        ),
        (f"{ATTRIBUTES}.?model.orValue('none').upperAscii() == 'NONE'", True),
    ],
)
def test_a_selector_picks_devices(expression, matches):
    h = cluster(gpus("a", device()), claim("p", ask(1, expression)), user("p"))
    assert h.node_of("p") == ("a" if matches else None)
    assert "CEL" not in h.message("p")


@pytest.mark.parametrize(
    ("wanted", "saying"),
    [
        (ask(1, "1 +"), "request r0: CEL compile error"),
        (ask(1, f"{ATTRIBUTES}.model == 'x'"), 'CEL runtime error: Key not found in map : "model"'),
        (ask(1, f"{ATTRIBUTES}.numa"), "not true or false"),
        (ask(deviceClassName="tpu"), "device class tpu does not exist"),
        (ask(capacity={"requests": {"memory": "-1"}}), "is not a quantity"),
        (ask(33), "at most 32 devices"),
    ],
)
def test_a_bad_request_is_reported_on_its_pod_alone(wanted, saying):
    h = cluster(gpus("a", device()), claim("bad", wanted), user("bad"), claim("good"), user("good"))
    assert saying in h.message("bad")
    assert (h.node_of("good"), h.problems) == ("a", [])


@pytest.mark.parametrize(
    ("asks", "same", "given"),
    [
        ([ask(2)], None, "01"),
        ([ask(4)], None, None),
        ([ask("all")], None, "012"),
        ([ask("all", "false")], None, None),
        ([ask(2)], "numa", "12"),
        ([ask(3)], "numa", None),
        ([ask(1)], "absent", None),
        ([ask(2), ask(1, SMALL)], None, "120"),
        ([[ask(2, SMALL), ask(3), ask(1)]], None, "012"),
        ([[ask(3), ask(1)], ask(1, SMALL)], None, "10"),
    ],
)
def test_requests_get_the_first_devices_that_serve_them_all(asks, same, given):
    h = cluster(gpus("a", device(0, "16Gi"), device(1), device(1)), claim("p", *asks, same=same), user("p"))
    assert promised(h).get("p") == (given and [f"a/d{each}" for each in given])


def test_admin_access_neither_needs_nor_takes_a_free_device():
    h = cluster(gpus("a", device()))
    for name, admin in (("before", True), ("owner", False), ("after", True), ("late", False)):
        h.add(claim(name, ask("all", adminAccess=admin)), user(name))
        h.run()
    assert promised(h).keys() == {"before", "owner", "after"}


def test_only_the_newest_generation_counts_and_all_waits_for_the_whole_pool():
    newer = gpus("a", device(name="x"), name="new", generation=2, slices=2)
    h = cluster(gpus("a", device()), newer, claim("p", ask("all")), user("p"))
    assert "pool is being updated" in h.message("p")
    h.add(gpus("a", device(name="y"), name="next", generation=2, slices=2))
    settle(h)
    assert promised(h) == {"p": ["a/x", "a/y"]}


def test_a_device_on_the_network_goes_to_one_claim_from_any_node_that_reaches_it():
    rack = {"nodeSelectorTerms": [{"matchExpressions": [{"key": "rack", "operator": "Exists"}]}]}
    h = cluster(gpus("net", device(), nodeSelector=rack), claim("p", same="numa"), claim("q"), user("p"))
    h.add(node("c", labels={"rack": "1"}))
    settle(h)
    h.add(user("q"))
    h.run()
    assert (h.node_of("p"), h.node_of("q")) == ("c", None)


def test_a_tainted_device_needs_a_toleration():
    tolerant = ask(tolerations=[{"key": "broken", "operator": "Exists"}])
    h = cluster(gpus("a", device(taints=[TAINT])), claim("p"), user("p"), claim("q", tolerant), user("q"))
    assert "untolerated taint {broken: fan}" in h.message("p")
    assert h.node_of("q") == "a"


def test_a_taint_rule_holds_until_it_is_deleted():
    rule = resource("DeviceTaintRule", "r", deviceSelector={"driver": DRIVER}, taint=TAINT)
    h = cluster(gpus("a", device()), rule, claim("p"), user("p"))
    assert "untolerated taint" in h.message("p")
    h.delete(rule)
    settle(h)
    assert h.node_of("p") == "a"


@pytest.mark.parametrize("field", ["nodeAllocatableResources", "nodeAllocatableResourceMappings"])
def test_a_device_that_needs_a_feature_we_lack_is_not_allocated(field):
    h = cluster(gpus("a", device(**{field: ["x"]})), claim("p"), user("p"))
    assert f"devices need {field}" in h.message("p")


def test_a_search_that_runs_out_of_steps_says_so(monkeypatch):
    monkeypatch.setattr(search, "MAX_STEPS", 5)
    h = cluster(gpus("a", *map(device, range(19))), claim("p", ask(2), same="numa"), user("p"))
    assert "too many combinations" in h.message("p")


def test_a_device_that_another_scheduler_allocated_is_taken():
    theirs = {**claim("theirs"), "status": {"allocation": allocation("a", "d0")}}
    h = cluster(gpus("a", device(), device()), theirs, claim("p"), user("p"))
    assert promised(h) == {"p": ["a/d1"]}
