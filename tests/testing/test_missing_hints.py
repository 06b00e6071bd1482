import pytest

from moorage import Change, Node, On, Plugin, Pod, Status
from moorage.testing import Harness, MissingHint, node, pod


def needs_label(*events):
    class NeedsLabel(Plugin):
        def filter(self, pod, node):
            return None if "ok" in node.labels else Status.unresolvable("no label")

        def events(self):
            return events

    return NeedsLabel


def parked(plugin, **options):
    h = Harness(plugin, **options)
    h.add(node("n1"), pod("p"))
    h.run()
    assert h.node_of("p") is None
    return h


def label(h):
    h.patch(node("n1"), metadata={"labels": {"ok": ""}})


@pytest.mark.parametrize("event", [On(Node, Change.ADD), On(Node, Change.LABELS, lambda *_: False)])
def test_a_missing_event_or_a_hint_that_says_no_is_named_with_its_plugin(event):
    h = parked(needs_label(event))
    with pytest.raises(MissingHint) as error:
        label(h)
    assert str(error.value).startswith(
        "After Node n1 was changed, pod default/p would fit on n1, but no hint of NeedsLabel woke it. "
        "Yield On(Node, Change.LABELS) from events()"
    )


def test_only_the_plugin_that_refused_that_node_is_blamed():
    h = Harness(needs_label())
    h.add(node("n1"), node("cordoned", unschedulable=True), pod("p"))
    h.run()
    with pytest.raises(MissingHint, match="no hint of NeedsLabel woke"):
        label(h)


def test_a_new_node_is_an_event_too():
    h = parked(needs_label(On(Node, Change.LABELS)))
    with pytest.raises(MissingHint, match=r"Node n2 was added.*On\(Node, Change.ADD\)"):
        h.add(node("n2", labels={"ok": ""}))


def test_a_right_hint_passes():
    h = parked(needs_label(On(Node, Change.LABELS)))
    label(h)
    assert h.run() == ["p"]


def test_the_check_can_be_turned_off():
    h = parked(needs_label(), check_hints=False)
    label(h)
    assert h.run() == []


class Follower(Plugin):
    def pre_filter(self, pod):
        if pod.name == "p" and "default/leader" not in self.cluster.pods:
            return Status.unschedulable("no leader")
        return None

    def events(self):
        yield On(Pod, Change.DELETE)


def test_the_placing_of_another_pod_is_an_event():
    h = parked(Follower)
    h.add(pod("leader"))
    with pytest.raises(
        MissingHint, match=r"default/leader was placed on n1.*Follower.*On\(Pod, Change.ADD\)"
    ):
        h.run()


def test_a_refusal_that_time_lifts_needs_activate():
    class Later(Plugin):
        def __init__(self):
            self.opens = self.scheduler.now + 60

        def filter(self, pod, node):
            return Status.unresolvable("closed") if self.scheduler.now < self.opens else None

    h = parked(Later)
    h.advance(59)
    with pytest.raises(MissingHint, match=r"After 1 s passed.*Later.*activate\(pod\)"):
        h.advance(1)


def test_a_pod_that_is_held_out_of_the_queue_is_checked():
    class Gate(Plugin):
        def pre_enqueue(self, pod):
            return None if len(self.cluster.nodes) != 1 else Status.unresolvable("one node")

        def events(self):
            yield On(Node, Change.ADD)

    h = parked(Gate)
    with pytest.raises(MissingHint, match=r"n1 was deleted.*would pass pre_enqueue.*Gate.*Change.DELETE"):
        h.delete(node("n1"))


def test_a_pod_that_reserve_refused_fits_all_along_and_is_no_finding():
    class Refuses(Plugin):
        def reserve(self, pod, node):
            return Status.pending("later")

        def events(self):
            return ()

    h = parked(Refuses)
    label(h)
    assert h.place_in_queue("p") == "unschedulable"


def test_a_dry_search_that_finds_a_node_leaves_the_rotation_alone():
    def next_choice(check_hints):
        h = Harness(needs_label(), check_hints=check_hints)
        h.add(node("n1"), node("n2"), pod("p"))
        h.run()
        if check_hints:
            with pytest.raises(MissingHint):
                label(h)
        else:
            label(h)
        h.delete(pod("p"))
        h.patch(node("n2"), metadata={"labels": {"ok": ""}})
        h.add(pod("q"))
        h.run()
        return h.node_of("q")

    assert next_choice(True) == next_choice(False) == "n1"
