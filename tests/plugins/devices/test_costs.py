"""Whatever a claim asks for, its cost is bounded. Work is counted, so no test here depends on the machine."""

import pytest

from moorage.testing import Harness, node, pod
from moorage_plugins.dynamic_resources import verdicts
from moorage_plugins.dynamic_resources.cel.cost import cost_of
from moorage_plugins.dynamic_resources.cel.tokens import tokens_of
from tests.plugins.devices.support import ATTRIBUTES, GPU, allocation, ask, claim, gpus, settle, user
from tests.plugins.support import STEP, work_of

THIRTY = str(list(range(30)))


def eight(name, **changed):
    """Each device has a serial number of its own, and each node a PCIe root of its own."""
    values = [
        {"serial": {"string": f"{name}-{i}"}, "index": {"int": i}, "root": {"string": name}} for i in range(8)
    ]
    return gpus(name, *({"attributes": each | changed} for each in values))


def gpu_nodes(count):
    h = Harness(validate=False)
    h.add(GPU, *(each for i in range(count) for each in (node(f"n{i}"), eight(f"n{i}"))))
    return h


def doubled(start, step, times, test):
    """`step` makes each variable from the one before, which it calls X."""
    expression = test.replace("X", f"v{times}")
    for i in reversed(range(times)):
        expression = f"cel.bind(v{i + 1}, {step.replace('X', f'v{i}')}, {expression})"
    return f"cel.bind(v0, {start}, {expression})"


@pytest.mark.parametrize(
    "expression",
    [
        f"{THIRTY}.all(a, {THIRTY}.all(b, {THIRTY}.all(c, quantity('1Gi').isInteger())))",
        doubled("[1]", "X + X", 25, "size(X) > 0"),
        doubled("'a'", "X + X", 25, "size(X) > 0"),
        doubled("[1]", "[X, X].flatten()", 25, "size(X) > 0"),
        doubled("optional.of([1])", "optional.of(X.value() + X.value())", 25, "X.hasValue()"),
        doubled("'aa'", "X.replace('a', X)", 6, "size(X) > 0"),
        doubled("'\"'", "strings.quote(X)", 25, "size(X) > 0"),
        doubled("'aaaa'", "X.split('').join(X)", 6, "size(X) > 0"),
        "[[1]]" + ".map((x), x + x)" * 25 + " != []",
        f"[{list(range(1000))}].first().map(x, x).size() > 0",
        "lists.range(5000).map(x, x).size() > 0",
        "lists.range(1000 * 1000).size() > 0",
        r"device.driver.matches('\\pL{400}')",
        r"device.driver.matches('\x5cpL{400}')",
        r"matches(device.driver, '\\' + 'pL{400}')",
        "// It's only a comment.\n lists.range(5000).map(x, x).size() > 0 // '",
        "r'\\' != '' && lists.range(5000).map(x, x).size() > 0 && '' == ''",
        "||".join(["1==2"] * 1700),
    ],
    ids=lambda expression: expression[:40],
)
def test_a_selector_that_might_outlast_a_step_is_refused_without_being_run(expression):
    h = gpu_nodes(1)
    h.add(claim("p", ask(1, expression)), user("p"))
    assert work_of(h, h.run) < STEP
    assert "request r0: a CEL selector is too costly" in h.message("p")


@pytest.mark.parametrize(
    "expression",
    [
        f"{ATTRIBUTES}.serial.matches('^GPU-[0-9a-f]{{8}}-[0-9a-f]{{4}}-[0-9a-f]{{4}}-[0-9a-f]{{12}}$')",
        f"{ATTRIBUTES}.serial in {['x' * 40] * 200}",
        " || ".join([f"{ATTRIBUTES}.serial == 'x'"] * 100),
        f"cel.bind(gpu, {ATTRIBUTES}, gpu.serial.split('-').exists(part, part.lowerAscii() == 'a'))",
        "device.attributes.exists(d, device.attributes[d].exists(name, name.startsWith('nu')))",
    ],
    ids=lambda expression: expression[:40],
)
def test_a_selector_of_the_kind_that_people_write_is_far_within_the_limit(expression):
    assert cost_of(tokens_of(expression), domains=2, names=32) < 2_000


@pytest.mark.parametrize(
    ("expression", "matches"),
    [
        (f"{ATTRIBUTES}.size() == 3", True),
        (f"{ATTRIBUTES}.exists(name, name == 'root')", True),
        (f"{ATTRIBUTES}['ser' + 'ial'] == 'n0-5'", True),
        (f"has({ATTRIBUTES}.root) && {ATTRIBUTES}.?index.orValue(0) == 7", True),
        (f"!has({ATTRIBUTES}.root)", False),
    ],
)
def test_a_selector_sees_every_attribute_that_it_may_read(expression, matches):
    h = gpu_nodes(1)
    h.add(claim("p", ask(1, expression)), user("p"))
    h.run()
    assert bool(h.node_of("p")) is matches


def test_devices_that_differ_only_in_what_a_selector_does_not_read_share_its_evaluation():
    h = gpu_nodes(60)
    h.add(claim("first"), user("first"))
    h.run()
    h.add(claim("p", ask(1, f"{THIRTY}.all(a, {THIRTY}.all(b, a + b + {ATTRIBUTES}.index >= 0))")), user("p"))
    assert work_of(h, h.run) < STEP / 2
    assert h.node_of("p")


def test_a_changed_slice_costs_little_for_each_parked_claim_and_wakes_only_the_one_that_it_suits():
    h = gpu_nodes(30)
    for i in range(600):
        h.add(claim(f"p{i}", ask(1, f"{ATTRIBUTES}.index == {i} && {ATTRIBUTES}.index > 7")), user(f"p{i}"))
    h.run()

    def change(devices):
        h.patch(eight("n3"), spec={"devices": devices["spec"]["devices"]})
        return settle(h)

    woken = []
    assert work_of(h, lambda: woken.extend(change(eight("n3", serial={"string": "new"})))) < 600 * 100
    assert woken == []
    change(eight("n3", index={"int": 599}))
    assert h.node_of("p599") == "n3"


def test_more_selectors_than_are_kept_cost_more_by_degrees(monkeypatch):
    def cost_of_second_round(kept):
        monkeypatch.setattr(verdicts, "KEPT_SELECTORS", kept)
        h = gpu_nodes(2)
        for i in range(44):
            h.add(claim(f"p{i}", ask(1, f"{ATTRIBUTES}.index == {i + 8}")), user(f"p{i}"))
        h.run()
        h.add(GPU)
        return work_of(h, lambda: settle(h))

    assert cost_of_second_round(100) < cost_of_second_round(40) < cost_of_second_round(2) * 0.7


def hard_to_pack(h, offsets):
    """Seventeen unlike shares, and on each node eight unlike devices that hold two each."""
    for i, offset in enumerate(offsets):
        devices = [
            {"allowMultipleAllocations": True, "capacity": {"memory": {"value": 1000 + offset + j}}}
            for j in range(8)
        ]
        h.add(node(f"n{i}"), gpus(f"n{i}", *devices))
    h.add(claim("p", *(ask(capacity={"requests": {"memory": 400 + j}}) for j in range(17))), user("p"))


def test_nodes_of_one_shape_share_a_search_that_gives_up():
    h = gpu_nodes(0)
    hard_to_pack(h, [0] * 40)
    h.add(pod("plain"))
    assert work_of(h, h.run) < 2 * STEP
    assert "40 cannot allocate all claims: too many combinations" in h.message("p")
    assert h.node_of("plain")


def test_more_requests_than_devices_are_refused_with_no_long_search():
    h = gpu_nodes(40)
    h.add(claim("p", *(ask(1, f"{ATTRIBUTES}.index != {i}") for i in range(9)), same="root"), user("p"))
    h.run()
    assert "40 cannot allocate all claims." in h.message("p")


def steps_of(h):
    """Run until nothing is left to do, and give the work of each step."""
    h.add(pod("plain", namespace="other"))
    h.step()
    steps = []
    while (work := work_of(h, h.engine.step)) > 0:
        steps.append(work)
    h.run()
    return steps


def test_a_costly_selector_that_reads_every_serial_number_keeps_its_progress_over_short_steps():
    h = gpu_nodes(40)
    nested = f"{THIRTY}.all(a, {THIRTY}.all(b, a + b >= 0)) && {ATTRIBUTES}.serial == 'n39-7'"
    h.add(claim("p", ask(1, nested)), user("p"))
    steps = steps_of(h)
    assert len(steps) > 1
    assert max(steps) < 1.2 * STEP
    assert (h.node_of("p"), bool(h.node_of("other/plain"))) == ("n39", True)


def test_searches_that_give_up_are_capped_for_all_nodes_together():
    h = gpu_nodes(0)
    hard_to_pack(h, range(20))
    assert work_of(h, h.run) < 2 * STEP
    assert "too costly to schedule" in h.message("p")
    assert "the search for its devices" in h.message("p")


def test_deciding_not_to_give_an_allocation_back_takes_no_look_at_each_node():
    def cost(nodes):
        h = gpu_nodes(nodes)
        h.add(pod("first", cpu=99))  # It pays for the arrays that all pods share.
        h.run()
        h.add({**claim("p"), "status": {"allocation": allocation("n0", "d0")}}, user("p", cpu=99))
        return work_of(h, h.run)

    assert cost(200) < 2 * cost(20)


def test_a_second_claim_of_a_kind_does_not_judge_every_device_again():
    def second_claim(count):
        h = gpu_nodes(count)
        for name in "pq":
            h.add(claim(name, ask(1, f"{ATTRIBUTES}.index < 4")), user(name))
            work = work_of(h, h.run)
            assert h.node_of(name)
        return work

    # A gang's cap grows by a fifth of a unit for each node and member.
    assert second_claim(1100) - second_claim(100) < 1000 / 5


def test_what_is_kept_for_a_kind_of_claim_follows_the_slices():
    h = gpu_nodes(20)
    h.add(claim("p", ask(1, f"{ATTRIBUTES}.index == 99")), user("p"))
    h.run()
    assert h.node_of("p") is None
    h.add(eight("n7", index={"int": 99}))
    settle(h)
    assert h.node_of("p") == "n7"
