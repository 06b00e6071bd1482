"""Gangs on a real server. The tests play the operators, Kueue and the provisioner."""

import re
import subprocess
import sys

from moorage.testing.control_plane import wait_for
from moorage.testing.manifests import node, pod
from tests.e2e.daemon.support import (
    bound_count,
    events,
    metric,
    node_of,
    wait_bound,
    wait_refused,
    write_config,
)
from tests.e2e.plugins import gang_operators as made
from tests.e2e.plugins.gang_operators import LABEL, PLUGINS, VOLCANO, install, owned, phase
from tests.plugins.volumes.support import (
    DRIVER,
    HOST,
    SELECTED,
    claim,
    mounts,
    reference,
    storage_class,
    volume,
)

RACK = "example.com/rack"
URGENT = {
    "apiVersion": "scheduling.k8s.io/v1",
    "kind": "PriorityClass",
    "metadata": {"name": "urgent"},
    "value": 100,
}


def start_with_profile(plane, folder, name):
    profiles = [{"schedulerName": "moorage"}, {"schedulerName": name}]
    return plane.start_moorage("--config", write_config(folder / "config.yaml", profiles=profiles))


def add_nodes(plane, *names, **options):
    plane.client.create_all(node(name, **options) for name in names)


def gang(size, **more):
    return {"moorage.dev/gang": "train", "moorage.dev/gang-size": str(size), **more}


def names(plane, **query):
    return {each["metadata"]["name"] for each in plane.client.list("Pod", **query)}


def bound(plane):
    return names(plane, fieldSelector="spec.nodeName!=")


def wait_count(plane, count):
    wait_for(lambda: bound_count(plane) == count, f"{count} pods to be bound")


def wait_told(plane, count, saying):
    def told():
        return sum(saying in str(each["status"].get("conditions")) for each in plane.client.list("Pod"))

    wait_for(lambda: told() == count, f"{count} pods to say {saying!r}")


def wait_phase(plane, name, wanted):
    wait_for(lambda: phase(plane, name) == wanted, f"PodGroup {name} to be {wanted}")


def explain(plane, name):
    command = [sys.executable, "-m", "moorage", "explain", name, "--kubeconfig", plane.kubeconfig]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.stdout, done.stderr
    return done.stdout


def test_trainers_jobs_are_one_gang_under_a_crd_that_is_installed_later(plane):
    moorage, job_set = plane.start_moorage(), made.job_set()
    plane.start_controllers("job")
    add_nodes(plane, "n0", "n1")
    moorage.wait_ready()
    plane.client.create(made.trainer_job(job_set, "node", 2, cpu=4, labels={LABEL: "train"}))
    wait_told(plane, 2, "create the PodGroup train")

    install(plane, PLUGINS)
    plane.client.create(made.trainer_group(size=3, cpu=9))
    # This is where a launcher with `dependsOn` would leave them for ever.
    wait_told(plane, 2, "has 2 of 3 members")
    plane.client.create(made.trainer_job(job_set, "launcher", 1, cpu=1, labels={LABEL: "train"}))
    wait_told(plane, 3, "Unschedulable")
    assert bound(plane) == set()
    add_nodes(plane, "n2")
    wait_count(plane, 3)


def test_a_trainer_runtime_with_depends_on_runs_when_only_its_nodes_are_a_gang(plane):
    plane.start_moorage()
    plane.start_controllers("job")
    add_nodes(plane, "n0")
    job_set = made.job_set()
    plane.client.create(made.trainer_job(job_set, "node", 2, cpu=3, annotations=gang(2)))
    wait_told(plane, 2, "1 of 2 fit")
    assert bound(plane) == set()
    add_nodes(plane, "n1")
    wait_count(plane, 2)
    plane.client.create(made.trainer_job(job_set, "launcher", 1, cpu=1))
    wait_count(plane, 3)


def test_a_profile_named_volcano_writes_the_phases_that_the_training_operator_awaits(plane, tmp_path):
    start_with_profile(plane, tmp_path, "volcano").wait_ready()
    install(plane, VOLCANO)
    add_nodes(plane, "n0")
    group, pods = made.pytorch_job("torch", "volcano")
    plane.client.create(group)
    wait_phase(plane, "torch", "Pending")
    add_nodes(plane, "n1")
    wait_phase(plane, "torch", "Inqueue")

    plane.client.create(pods[0])
    wait_refused(plane, "torch-master-0", "has 1 of 2 members")
    assert phase(plane, "torch") == "Inqueue"
    plane.client.create(pods[1])
    wait_phase(plane, "torch", "Running")
    assert bound(plane) == {"torch-master-0", "torch-worker-0"}


def test_without_that_profile_only_the_groups_of_our_pods_get_a_phase(plane):
    install(plane, VOLCANO)
    plane.start_moorage()
    add_nodes(plane, "n0", "n1")
    empty, _ = made.pytorch_job("empty", "volcano")
    foreign, foreign_pods = made.pytorch_job("foreign", "volcano")
    ours, our_pods = made.pytorch_job("ours", "moorage")
    plane.client.create_all([empty, foreign, ours, *foreign_pods])

    # Two phases take two sweeps over all groups.
    plane.client.create(our_pods[0])
    wait_phase(plane, "ours", "Inqueue")
    plane.client.create(our_pods[1])
    wait_phase(plane, "ours", "Running")
    assert (phase(plane, "empty"), phase(plane, "foreign")) == (None, None)
    assert bound(plane) == {"ours-master-0", "ours-worker-0"}


def test_a_ray_cluster_runs_whole_under_its_forced_name_and_then_grows(plane, tmp_path):
    install(plane, PLUGINS)
    start_with_profile(plane, tmp_path, made.RAY_PROFILE)
    add_nodes(plane, "n0")
    group, (*pods, later) = made.ray_cluster()
    plane.client.create(group)
    plane.client.create_all(pods)
    wait_told(plane, 3, "needs 7 of cpu")
    assert bound(plane) == set()
    add_nodes(plane, "n1", "n2")
    wait_count(plane, 3)
    plane.client.create(later)
    wait_bound(plane, "ray-worker-2")


def test_sparks_driver_preempts_for_the_room_of_executors_that_it_makes_later(plane):
    install(plane, PLUGINS)
    plane.start_moorage()
    plane.start_kubelet()
    add_nodes(plane, "n0", "n1")
    plane.client.create_all([URGENT, made.spark_group(), pod("filler", cpu=4, nodeName="n1")])
    driver = plane.client.create(made.spark_pod("pi-driver", "driver", 1, priorityClassName="urgent"))
    wait_bound(plane, "pi-driver")
    wait_for(lambda: "filler" not in names(plane), "the filler to go, though the driver fitted beside it")

    plane.client.create(pod("rival", cpu=3))
    wait_refused(plane, "rival")
    executors = [made.spark_pod(f"pi-exec-{at}", "executor", 3, priorityClassName="urgent") for at in (1, 2)]
    plane.client.create_all(owned(each, driver) for each in executors)
    wait_count(plane, 3)
    assert bound(plane) == {"pi-driver", "pi-exec-1", "pi-exec-2"}


def test_each_replica_of_a_leader_worker_set_is_a_gang_from_two_stateful_sets(plane):
    install(plane, VOLCANO)
    plane.start_moorage()
    add_nodes(plane, "n0", "n1")
    stateful_set = plane.client.create(made.lws_leaders(2))
    leaders = plane.client.create_all(made.lws_leader(stateful_set, at) for at in (0, 1))
    plane.client.create_all(made.lws_group(each, size=3) for each in leaders)
    # This is where exclusive placement, which waits for the leader's node, would leave them for ever.
    wait_told(plane, 2, "has 1 of 3 members")

    made.create_lws_workers(plane, leaders[0])
    wait_phase(plane, "serve-0-rev", "Running")
    made.create_lws_workers(plane, leaders[1])
    wait_told(plane, 3, "needs 6 of cpu")
    assert bound(plane) == {"serve-0", "serve-0-1", "serve-0-2"}
    add_nodes(plane, "n2")
    wait_count(plane, 6)


def test_a_leader_that_must_be_ready_first_holds_the_room_of_its_workers(plane):
    install(plane, VOLCANO)
    plane.start_moorage()
    add_nodes(plane, "n0")
    leader = plane.client.create(made.lws_leader(plane.client.create(made.lws_leaders(1)), 0))
    plane.client.create(made.lws_group(leader, size=1))
    wait_refused(plane, "serve-0", "needs 6 of cpu")
    add_nodes(plane, "n1", cpu=2)
    wait_bound(plane, "serve-0")

    plane.client.create(pod("rival", cpu=2))
    wait_refused(plane, "rival")
    made.create_lws_workers(plane, leader)
    wait_count(plane, 3)
    assert bound(plane) == {"serve-0", "serve-0-1", "serve-0-2"}


def test_explain_names_the_member_without_a_node_the_nearest_domain_and_the_victims(plane):
    add_nodes(plane, "a0", "a1", labels={RACK: "a"})
    add_nodes(plane, "b0", "b1", labels={RACK: "b"}, cpu=3)
    plane.client.create(URGENT)
    options = {
        "annotations": gang(3, **{"moorage.dev/gang-topology-key": RACK}),
        "priorityClassName": "urgent",
    }
    plane.client.create_all(pod(f"worker-{at}", cpu=2, **options) for at in (0, 1))
    plane.client.create(pod("chief", cpu=1, nodeSelector={"example.com/disk": "fast"}, **options))
    text = explain(plane, "worker-0")
    assert "chief found no node" in text
    assert f"2 of 3 fit in the best domain ({RACK}=a)" in text

    add_nodes(plane, "a2", labels={RACK: "a", "example.com/disk": "fast"})
    plane.client.create_all([pod("victim", cpu=4, nodeName="a2"), pod("bystander", cpu=1, nodeName="b0")])
    text = explain(plane, "worker-0")
    assert re.search(r"evict.*\bvictim\b", text, re.DOTALL | re.IGNORECASE)
    assert "bystander" not in text


def test_no_member_is_bound_until_the_volume_of_one_has_arrived(plane, tmp_path):
    impatient = [{"name": "VolumeBinding", "args": {"bindTimeoutSeconds": 1}}]
    plane.start_moorage(
        "--config", write_config(tmp_path / "config.yaml", profiles=[{"pluginConfig": impatient}])
    )
    plane.start_controllers("persistentvolume-binder")
    add_nodes(plane, "n0", "n1", "n2")
    _, data = plane.client.create_all([storage_class("slow", DRIVER), claim("data", of="slow")])
    plane.client.create_all(pod(f"worker-{at}", cpu=4, annotations=gang(3)) for at in (0, 1))
    plane.client.create(pod("chief", cpu=4, annotations=gang(3), volumes=mounts("data")))

    def selected():
        return (
            plane.client.get("PersistentVolumeClaim", "data")["metadata"].get("annotations", {}).get(SELECTED)
        )

    home = wait_for(selected, "a node to be selected for the claim")
    note = "waiting for the provisioner"
    wait_for(
        lambda: any(note in each["message"] for each in events(plane, "FailedScheduling")),
        "the wait to time out",
    )
    assert bound(plane) == set()
    owner = {**reference("data"), "uid": data["metadata"]["uid"]}
    plane.client.create(volume("data", home, of="slow", claimRef=owner))
    wait_count(plane, 3)
    assert node_of(plane, "chief") == home


def test_a_gang_waits_for_kueues_last_gate_and_the_metrics_count_that_wait(plane):
    moorage = plane.start_moorage().wait_ready()
    add_nodes(plane, "n0", "n1", "n2")
    admission, topology = ({"name": f"kueue.x-k8s.io/{name}"} for name in ("admission", "topology"))
    options = {"cpu": 4, "annotations": gang(2), "schedulingGates": [admission, topology]}
    labels = {"kueue.x-k8s.io/queue-name": "team", "kueue.x-k8s.io/pod-group-name": "train"}
    plane.client.create_all(pod(name, labels=labels, **options) for name in ("first", "second"))

    def let_in(name, on):
        plane.client.patch("Pod", name, {"spec": {"schedulingGates": None, "nodeSelector": {HOST: on}}})

    plane.client.patch("Pod", "second", {"spec": {"schedulingGates": [topology]}})
    let_in("first", "n2")
    wait_refused(plane, "first", "has 1 of 2 members")
    assert bound(plane) == set()
    assert metric(moorage, "moorage_waiting_gangs", profile="moorage") == 1
    assert metric(moorage, "moorage_gang_wait_seconds_count", profile="moorage") == 0
    waited = metric(moorage, "moorage_gang_longest_wait_seconds")

    let_in("second", "n1")
    assert (wait_bound(plane, "first"), wait_bound(plane, "second")) == ("n2", "n1")
    wait_for(lambda: metric(moorage, "moorage_waiting_gangs") == 0, "no gang to wait")
    assert metric(moorage, "moorage_gang_wait_seconds_count", profile="moorage") == 1
    assert metric(moorage, "moorage_gang_wait_seconds_sum") >= waited > 0
