import pytest

from moorage.testing import Harness, node, pod


@pytest.mark.parametrize(
    ("fields", "named"),
    [],
)
def test_a_constraint_that_is_not_enforced_makes_the_pod_wait_and_say_so(fields, named):
    h = Harness()
    h.add(node("n"), pod("p", **fields))
    h.run()
    assert h.node_of("p") is None
    assert f"does not enforce {named}" in h.message("p")


def test_a_plugin_that_the_profile_disables_is_skipped():
    h = Harness(
        config={"profiles": [{"plugins": {"multiPoint": {"disabled": [{"name": "DynamicResources"}]}}}]}
    )
    h.add(node("n"), pod("p", resourceClaims=[{"name": "gpu"}]))
    h.run()
    assert h.node_of("p") == "n"
