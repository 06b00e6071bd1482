from moorage import Group, Groups
from moorage.testing import Harness
from moorage.testing.manifests import member
from tests.plugins.support import deployment, revision


def test_members_follow_their_replica_set_as_it_appears_is_orphaned_and_goes():
    h, web = Harness(), deployment(3)
    groups, replica_set = h.engine.cluster.index(Groups), revision(web, "adopted")

    def group():
        h.engine.cluster.validate()
        found = groups.of(h.pod("web-adopted-0"))
        assert groups.counts(found)["n"] == 1
        return found

    h.add(web, member(replica_set, 0, nodeName="n"))
    assert group() == Group("default", "ReplicaSet", "web-adopted")
    h.add(replica_set)
    assert (group(), groups.desired(h.pod("web-adopted-0"))) == (Group("default", "Deployment", "web"), 3)
    h.patch(replica_set, metadata={"ownerReferences": None})
    assert group().kind == "ReplicaSet"
    h.add(replica_set)
    h.delete(replica_set)
    assert group().kind == "ReplicaSet"
