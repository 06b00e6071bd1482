import pytest

from moorage.testing import Harness, node, pod
from moorage_examples.cool_racks_as_arrays import CoolRacksAsArrays
from moorage_examples.cool_racks_by_node import CoolRacksByNode

pytestmark = pytest.mark.parametrize("plugin", [CoolRacksByNode, CoolRacksAsArrays])


def rack(celsius):
    return node(f"at{celsius}", labels={"celsius": str(celsius)})


def test_the_coolest_rack_wins_and_a_hot_one_is_not_scored(plugin):
    h = Harness(plugin)
    h.add(rack(31), rack(30), rack(-5), pod("web"))
    h.run()
    scores = {name: each[plugin.name] for name, each in h.decision("web").node_scores().items()}
    assert (h.node_of("web"), scores) == ("at-5", {"at30": 70, "at-5": 100})


def test_a_pod_is_tried_again_only_when_the_rack_is_cool_enough(plugin):
    h = Harness(plugin)
    h.add(rack(40), pod("web"))
    h.run()
    assert "1 rack too hot" in h.message("web")
    h.patch(rack(40), metadata={"labels": {"celsius": "35"}})
    assert h.run() == []
    h.patch(rack(40), metadata={"labels": {"celsius": "30"}})
    h.run()
    assert h.node_of("web") == "at40"


def test_a_label_that_is_no_number_costs_only_its_node(plugin):
    h = Harness(plugin)
    h.add(rack("warm"), pod("web"))
    h.run()
    assert h.node_of("web") is None
    h.add(rack(25))
    h.run()
    assert h.node_of("web") == "at25"
