"""What the driver cannot read or write holds up only the pods and nodes that it can concern."""

from typing import ClassVar

import pytest

from moorage import Change, Kind, Node, Object, On, Plugin, Pod, Watch
from moorage.testing import Harness, node, pod

UNREADABLE = "1 node(s) cannot be read, or have a pod that cannot be read"
UNLISTED = "the pod needs Rack objects, which the scheduler cannot list"


class Rack(Object):
    kind: ClassVar[Kind] = Kind("example.com/v1", "Rack", "racks", namespaced=False)


def needing(label):
    def watches(self):
        return [Watch(Rack, needed_by=label and (lambda pod: label in pod.labels))]

    return type(f"Needs{label}", (Plugin,), {"watches": watches})


@pytest.mark.parametrize(("kind", "key"), [(Pod, "default/bad"), (Node, "n")])
def test_a_node_is_closed_while_it_or_a_pod_on_it_is_unreadable(kind, key):
    h = Harness()
    h.add(node("n"), pod("web"))
    h.engine.gaps.unreadable(kind, key, "n")
    h.engine.gaps.unreadable(Pod, "default/worse", "n")
    h.run()
    assert UNREADABLE in h.message("web")
    h.engine.gaps.readable(kind, key)
    h.run()
    assert h.node_of("web") is None
    h.engine.gaps.readable(Pod, "default/worse")
    h.run()
    assert h.node_of("web") == "n"


def test_other_nodes_stay_open_and_nobody_is_evicted_from_a_closed_one():
    h = Harness()
    h.add(node("closed", cpu=4), node("open", cpu=1), pod("low", cpu=4, nodeName="closed"))
    h.engine.gaps.unreadable(Pod, "default/bad", "closed")
    h.add(pod("small", cpu=1), pod("urgent", cpu=4, priority=100))
    h.run()
    assert (h.node_of("small"), h.evicted) == ("open", [])


def test_a_pod_is_not_placed_by_its_last_readable_version():
    h = Harness()
    h.add(node("n"), pod("web"))
    h.engine.gaps.unreadable(Pod, "default/web", "")
    h.run()
    assert "cannot read the latest version of this pod" in h.message("web")
    h.engine.gaps.readable(Pod, "default/web")
    h.run()
    assert h.node_of("web") == "n"


def test_only_the_pods_that_need_an_unlisted_kind_wait_and_they_wake_when_it_is_listed():
    h = Harness(needing("a"), needing("b"))
    h.add(node("n"), pod("plain"), pod("a", labels={"a": ""}))
    h.engine.gaps.unlisted(Rack)
    h.add(pod("b", labels={"b": ""}))
    h.run()
    assert h.node_of("plain") == "n"
    assert UNLISTED in h.message("a")
    assert UNLISTED in h.message("b")
    h.engine.gaps.listed(Rack)
    h.run()
    assert (h.node_of("a"), h.node_of("b")) == ("n", "n")


class Listening(Plugin):
    def events(self):
        return [On(Rack, Change.ADD)]


@pytest.mark.parametrize("other", [needing(None), Listening])
def test_all_pods_need_a_kind_unless_every_plugin_that_asks_for_it_says_which(other):
    [watch] = [each for each in Harness(needing("a"), other).engine.watches if each.kind is Rack]
    assert watch.needed_by is None


def test_a_pod_waits_if_the_plugin_fails_to_say_whether_it_needs_the_kind():
    class Broken(Plugin):
        def watches(self):
            return [Watch(Rack, needed_by=lambda pod: pod.labels["absent"])]

    h = Harness(Broken)
    h.engine.gaps.unlisted(Rack)
    h.add(node("n"), pod("web"))
    h.run()
    assert UNLISTED in h.message("web")
    assert "needed_by for pod default/web raised KeyError" in h.problems[0]


def test_a_paused_namespace_is_passed_over_and_keeps_its_order():
    h = Harness()
    h.add(node("n"), pod("first", namespace="slow"), pod("second", namespace="slow"), pod("web"))
    h.engine.pause({"slow"})
    assert h.run() == ["web"]
    h.engine.pause(set())
    assert h.run() == ["first", "second"]


def test_an_unfenced_pod_takes_its_room_before_a_more_urgent_one():
    h = Harness()
    h.add(node("n"), pod("urgent", priority=100), pod("unfenced"))
    h.engine.put_unfenced_first("default/unfenced")
    assert h.run() == ["unfenced", "urgent"]
