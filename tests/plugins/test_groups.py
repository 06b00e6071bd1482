import pytest

from moorage import Group, Groups, Plugin
from moorage.testing import Harness
from moorage.testing.manifests import member, pod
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


class Shards(Plugin):
    @classmethod
    def group_named_by(cls, metadata):
        return ("shard", metadata.labels["shard"]) if "shard" in metadata.labels else None

    @classmethod
    def group_size_of(cls, pod):
        return 7 if "shard" in pod.labels else None

    def filter(self, pod, node):
        return None


TIDB = {
    f"app.kubernetes.io/{key}": value
    for key, value in (("managed-by", "tidb-operator"), ("instance", "db"), ("component", "pd"))
}
GANG = {"moorage.dev/gang": "train", "moorage.dev/gang-size": "4"}


@pytest.mark.parametrize(
    ("labels", "annotations", "name", "quorum"),
    [
        ({"shard": "a"}, {}, "shard a", (7, False)),
        ({}, GANG, "gang train", (4, False)),
        (TIDB, {}, "group db/pd", (None, True)),
        (TIDB, GANG | {"moorage.dev/ha": "off"}, "gang train", (4, False)),
        (
            {"moorage.dev/group": "g"},
            GANG | {"moorage.dev/ha": "quorum", "moorage.dev/ha-replicas": "5"},
            "group g",
            (5, True),
        ),
    ],
)
def test_installed_plugins_define_groups_even_where_they_are_switched_off(labels, annotations, name, quorum):
    off = [{"name": each} for each in ("Shards", "Gang", "HighAvailability")]
    h = Harness(Shards, config={"profiles": [{"plugins": {"multiPoint": {"disabled": off}}}]})
    h.add(pod("p", labels=labels, annotations=annotations))
    groups = h.engine.cluster.index(Groups)
    assert (str(groups.of(h.pod("p"))), groups.quorum(h.pod("p"))) == (name, quorum)
