"""The harness as someone meets it who has not read its reference."""

import pytest

from moorage import Kind, Object, Plugin, Watch
from moorage.testing import ConfigError, Harness, node, pod


def test_a_manifest_that_names_no_namespace_is_in_default():
    web = pod("web")
    del web["metadata"]["namespace"]
    h = Harness()
    h.add(node("n"), web)
    h.run()
    h.patch(web, metadata={"labels": {"a": "b"}})
    assert (h.node_of("web"), h.pod("web").labels) == ("n", {"a": "b"})
    h.delete(web)
    with pytest.raises(LookupError, match="there is no Pod default/web; add it first"):
        h.patch(web, spec={})


def test_the_path_of_a_configuration_may_be_text(tmp_path):
    (tmp_path / "config.yaml").write_text(
        "apiVersion: kubescheduler.config.k8s.io/v1\n"
        "kind: KubeSchedulerConfiguration\n"
        "profiles: [{schedulerName: mine}]\n"
    )
    assert list(Harness(config=f"{tmp_path}/config.yaml").engine.profiles) == ["mine"]


class Mine(Plugin):
    pass


@pytest.mark.parametrize("given", [Mine(), [Mine], "Mine", int])
def test_what_is_no_plugin_class_is_refused_with_the_mend(given):
    with pytest.raises(ConfigError, match="give the class itself"):
        Harness(given)


class Note(Object):
    kind = Kind("example.com/v1", "Note", "notes")


class ReadsNotes(Plugin):
    def watches(self):
        yield Watch(Note, namespace="ops", label_selector="for=scheduler")

    def score(self, pod, node):
        return 0


def note(name, namespace, labels):
    metadata = {"name": name, "namespace": namespace, "labels": labels}
    return {"apiVersion": "example.com/v1", "kind": "Note", "metadata": metadata}


def test_a_narrowed_watch_shows_in_the_harness_only_what_the_server_would_send():
    h, ours = Harness(ReadsNotes), {"for": "scheduler"}
    h.add(note("seen", "ops", ours), note("unlabelled", "ops", {}), note("elsewhere", "dev", ours))
    notes = h.plugin(ReadsNotes).cluster.all(Note)
    assert list(notes) == ["ops/seen"]
    h.patch(note("seen", "ops", ours), metadata={"labels": {"for": None}})
    assert list(notes) == []
