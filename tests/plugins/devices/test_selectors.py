"""Selectors have Kubernetes' CEL environment, and what they lack or may not cost is named."""

from types import SimpleNamespace

import pytest

from moorage.testing import Harness
from moorage_plugins.dynamic_resources.objects import DeviceSpec
from moorage_plugins.dynamic_resources.selectors import YES, CelSelector, visible_part
from tests.plugins.devices.selector_table import ANSWERS, answer, manifests
from tests.plugins.devices.support import DRIVER
from tests.plugins.devices.test_costs import doubled
from tests.plugins.support import STEP, work_of


def offered(expression):
    h = Harness()
    h.add(*manifests([expression]))
    assert work_of(h, h.run) < STEP
    assert h.problems == []
    return h


@pytest.mark.parametrize(("expression", "expected"), ANSWERS.items())
def test_a_selector_has_the_answer_that_kubernetes_gives(expression, expected):
    h = offered(expression)
    assert answer(h.node_of("p0"), h.message("p0")) == expected, h.message("p0")


@pytest.mark.parametrize(
    "expression",
    ["[2, 1].sort() == [1, 2] && [[1], [2]].flatten() == [1, 2]", "!device.allowMultipleAllocations"],
)
def test_a_selector_may_use_what_a_default_1_34_server_does_not_yet_accept(expression):
    assert offered(expression).node_of("p0") == "a"


def test_a_selector_sees_whether_a_device_can_be_shared():
    selector = CelSelector("device.allowMultipleAllocations")
    shared, whole = (
        SimpleNamespace(id=(DRIVER, "a", "d0"), spec=DeviceSpec(allow_multiple_allocations=each))
        for each in (True, False)
    )
    assert [selector.judge(each)[0] == YES for each in (shared, whole)] == [True, False]
    assert visible_part(shared, selector.reads) != visible_part(whole, selector.reads)


@pytest.mark.parametrize(
    ("expression", "saying"),
    [
        ("format.dns1123Label().validate('a').hasValue()", "does not support the `format` library"),
        ("(regex).extract('a', 'a').hasValue()", "does not support the `regex` library"),
        ("dyn([optional.none()]).sum() == 1", "CEL runtime error"),
        ("dyn({'value': [optional.none()]}).isLessThan(quantity('1'))", "CEL runtime error"),
        ("[1].transformMap(i, v, [optional.of(v)]).size() == 1", "CEL runtime error"),
        ("[optional.none()]._sum() == 1", "there is no function _sum"),
        ("dyn([optional.none()])", "not true or false"),
        ("'a'.unheardOf()", "unheardOf"),
        ("(" * 40 + "true" + ")" * 40, "recursion limit"),
        ("[1].all(" + "(" * 900 + "x" + ")" * 900 + ", true)", "nested too deeply"),
        ("lists.range(101).all(a, lists.range(101).all(b, true))", "Iteration budget exceeded"),
        ("device.attributes['a'", "CEL compile error"),
        ("true) || (true", "CEL compile error"),
        ("sets.equivalent(lists.range(5000), lists.range(5000))", "too costly"),
        ("[lists.range(5000)].all(i, (v), v.map(x, x).size() > 0)", "too costly"),
        (doubled("[1]", "[X].transformList(i, v, v + v)[0]", 25, "size(X) > 0"), "too costly"),
        (doubled("[1]", "[X].transformMap(i, v, v + v)[0]", 25, "size(X) > 0"), "too costly"),
        ("+".join(["[1].sum()"] * 400) + " > 0", "too costly"),
        (r"device.driver.find('\\pL{400}') == ''", "too costly"),
        (r"device.driver.findAll('\\pL{400}', 1) == []", "too costly"),
        ("device.driver.findAll(device.driver, size('a')) == []", "too costly"),
    ],
    ids=lambda text: text[:40],
)
def test_a_selector_that_cannot_be_run_makes_its_pod_wait_and_says_why(expression, saying):
    h = offered(expression)
    assert h.node_of("p0") is None
    assert saying in h.message("p0")
