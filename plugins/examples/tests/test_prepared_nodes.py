import pytest

from moorage.testing import Harness, node, pod
from moorage_examples.prepared_nodes import ANNOTATION, PreparedNodes


@pytest.fixture
def h():
    h = Harness(PreparedNodes)
    h.add(node("n1"), node("n2"), pod("db", cpu=1, annotations={ANNOTATION: ""}))
    h.run()
    return h


def send(h):
    """Does what the background task would."""
    _, wish = h.plugin(PreparedNodes).unsent.popitem()
    preparation = {
        "apiVersion": "example.com/v1",
        "kind": "NodePreparation",
        "metadata": {"name": wish.uid, "namespace": wish.namespace},
        "spec": {"nodeName": wish.node_name},
    }
    h.add(preparation)
    return preparation


def test_the_pod_goes_straight_to_active_and_to_the_node_that_was_prepared(h):
    assert "node n1 is being prepared" in h.message("db")
    preparation = send(h)
    assert h.place_in_queue("db") == "unschedulable"
    h.patch(preparation, status={"nodeName": "n1"})
    assert h.place_in_queue("db") == "active"  # The clock has not moved.
    assert h.run() == ["db"]
    assert h.node_of("db") == "n1"


def test_a_pod_that_does_not_ask_is_bound_at_once(h):
    h.add(pod("web"))
    assert h.run() == ["web"]
    assert h.node_of("web")


def test_another_node_is_asked_for_when_the_first_goes(h):
    send(h)
    h.delete(node("n1"))
    h.run()
    assert send(h)["spec"] == {"nodeName": "n2"}


def test_a_deleted_preparation_is_asked_for_again(h):
    h.delete(send(h))
    assert h.run() == ["db"]
    assert h.plugin(PreparedNodes).unsent
