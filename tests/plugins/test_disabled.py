from moorage.testing import Harness, node, pod


def test_a_plugin_that_the_profile_disables_is_skipped():
    h = Harness(
        config={"profiles": [{"plugins": {"multiPoint": {"disabled": [{"name": "DynamicResources"}]}}}]}
    )
    h.add(node("n"), pod("p", resourceClaims=[{"name": "gpu"}]))
    h.run()
    assert h.node_of("p") == "n"
