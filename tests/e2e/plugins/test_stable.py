"""Stable members under the real StatefulSet controller, and their records on the real server."""

from moorage.testing import node, pod
from moorage.testing.control_plane import wait_for
from moorage_plugins.stable_scheduling.node_records import DATA_KEY, Entry, manifest, record_name
from tests.e2e.daemon.support import events, logged, node_of, wait_bound, wait_refused, write_config
from tests.e2e.plugins.support import (
    RECORDS_NAMESPACE,
    begin_rollout,
    config_map_writes,
    homes,
    members,
    recorded,
    records,
    wait_rolled_out,
)
from tests.plugins.support import HOST, rules, stateful_set


def wait_beside(plane, name, node_name):
    """A pod that wants the room of the member on that node, and no other."""
    plane.client.create(pod(name, cpu=3, nodeSelector={HOST: node_name}))
    wait_refused(plane, name, "1 Insufficient cpu")


def stable_pod(name, mode="preferred", **spec):
    return pod(name, annotations=rules(stable=mode), **spec)


def test_members_return_among_600_sampled_nodes_past_waiting_pods_and_a_killed_scheduler(plane, tmp_path):
    config = write_config(tmp_path / "config.yaml", percentageOfNodesToScore=5)
    plane.client.create_all(node(f"n{i:03}", cpu=4, zone=f"z{i % 3}") for i in range(600))
    moorage = plane.start_moorage("--config", config)
    controllers = plane.start_controllers("statefulset")
    plane.start_kubelet()
    plane.client.create(stateful_set(5, cpu=3, stable="preferred"))
    wait_rolled_out(plane, "StatefulSet", "db")
    first = homes(plane, "db")
    wait_for(lambda: recorded(plane) == first, "every member to be recorded")
    writes = config_map_writes(plane)
    for name, home in first.items():
        wait_beside(plane, f"after-{name}", home)

    def uids():
        return {each["metadata"]["uid"] for each in members(plane, "db")}

    old = uids()
    begin_rollout(plane, "StatefulSet", "db", "2")
    wait_rolled_out(plane, "StatefulSet", "db")
    assert homes(plane, "db") == first
    assert not old & uids()

    # The next scheduler starts while the member does not exist.
    controllers.kill()
    plane.client.delete("Pod", "db-2")
    moorage.kill()
    moorage = plane.start_moorage("--config", config)
    wait_beside(plane, "latecomer", first["db-2"])
    plane.start_controllers("statefulset")
    wait_for(lambda: homes(plane, "db") == first, "db-2 to return")

    # The next one starts when the successor is queued behind the older pods that want its room.
    moorage.kill()
    begin_rollout(plane, "StatefulSet", "db", "3")
    wait_for(lambda: None in homes(plane, "db").values(), "a successor to be made")
    plane.start_moorage("--config", config)
    wait_rolled_out(plane, "StatefulSet", "db")
    assert homes(plane, "db") == first
    assert [node_of(plane, f"after-{name}") for name in first] == [None] * 5

    # Any write for the members would have come before this one.
    plane.client.create(stable_pod("newcomer"))
    wait_for(lambda: "newcomer" in recorded(plane), "the newcomer to be recorded")
    assert config_map_writes(plane) == writes + 1


def test_a_damaged_or_later_record_is_reported_and_left_until_it_is_deleted(plane):
    troubles = {"torn": ('{"version":1,"nod', "is damaged"), "later": ('{"version":2}', "is of version 2")}
    made = {}
    for stem, (text, _) in troubles.items():
        key = f"default/{stem}-0"
        record = manifest(record_name(key), RECORDS_NAMESPACE, {key: Entry(node="n")})
        made[stem] = plane.client.create({**record, "data": {DATA_KEY: text}})["metadata"]
        plane.client.create_all([stable_pod(f"{stem}-0"), stable_pod(f"{stem}-1", "required")])
    plane.client.create(node("n"))
    writes = config_map_writes(plane)
    moorage = plane.start_moorage()

    for stem, (_, trouble) in troubles.items():
        assert wait_bound(plane, f"{stem}-0") == "n"
        assert made[stem]["name"] in wait_refused(plane, f"{stem}-1", trouble)["message"]
        said = f"{made[stem]['name']} {trouble}"
        assert [line for line in logged(moorage, "a plugin failed") if said in line["error"]]
    wait_for(lambda: len(events(plane, "UnableToRunOnPreviousNode")) == 2, "both warnings")
    plane.client.create(stable_pod("sound"))
    wait_for(lambda: len(records(plane)) == 3, "a sound record to be written")
    assert config_map_writes(plane) == writes + 1

    for metadata in made.values():
        plane.client.delete("ConfigMap", metadata["name"], RECORDS_NAMESPACE)
    everyone = dict.fromkeys(["sound", "torn-0", "torn-1", "later-0", "later-1"], "n")
    wait_for(lambda: recorded(plane) == everyone, "the records to be written anew")


def test_a_record_is_dropped_once_its_workload_is_gone_and_kept_through_a_scale_down(plane, tmp_path):
    profile = {"pluginConfig": [{"name": "StableScheduling", "args": {"forgetAfterSeconds": 1}}]}
    plane.start_moorage("--config", write_config(tmp_path / "config.yaml", profiles=[profile]))
    plane.client.create_all([node("n"), stateful_set(0, "kept"), stateful_set(0, "gone")])
    plane.client.create_all([stable_pod("kept-0"), stable_pod("gone-0")])
    wait_for(lambda: recorded(plane) == {"kept-0": "n", "gone-0": "n"}, "both to be recorded")

    plane.client.delete("Pod", "kept-0")
    plane.client.delete("Pod", "gone-0")
    plane.client.delete("StatefulSet", "gone")

    wait_for(lambda: len(records(plane)) < 2, "a record to be dropped")
    assert recorded(plane) == {"kept-0": "n"}
