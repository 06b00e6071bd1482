"""PodGroups and pods, shaped as the operators of gangs make them."""

from uuid import uuid4

from moorage.testing.control_plane import wait_for
from moorage.testing.manifests import controlled_by, member, pod, workload

PLUGINS, VOLCANO = "scheduling.x-k8s.io/v1alpha1", "scheduling.volcano.sh/v1beta1"
LABEL, GROUP_NAME = "scheduling.x-k8s.io/pod-group", "scheduling.k8s.io/group-name"
TASK = "volcano.sh/task-spec"
RAY_PROFILE = "scheduler-plugins-scheduler"
LWS = "leaderworkerset.sigs.k8s.io"


def install(plane, api_version):
    """The CRD of a PodGroup. Volcano's has no status subresource."""
    group, version = api_version.split("/")
    name, schema = f"podgroups.{group}", {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    served = {"name": version, "served": True, "storage": True, "schema": {"openAPIV3Schema": schema}}
    served["subresources"] = {"status": {}} if api_version == PLUGINS else {}
    names = {"kind": "PodGroup", "plural": "podgroups"}
    plane.client.create(
        {
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": name},
            "spec": {"group": group, "scope": "Namespaced", "names": names, "versions": [served]},
        }
    )
    wait_for(lambda: any(each.api_version == api_version for each in plane.client.discover()), name)


def phase(plane, name):
    group = plane.client.request("GET", f"/apis/{VOLCANO}/namespaces/default/podgroups/{name}")
    return group.get("status", {}).get("phase")


def resource(api_version, kind, name):
    """An operator's own object. Moorage sees only the references to it."""
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name, "uid": str(uuid4())}}


def owned(manifest, owner):
    return {**manifest, "metadata": {**manifest["metadata"], "ownerReferences": [controlled_by(owner)]}}


def pod_group(api_version, name, owner, size, room, **spec):
    spec = {"minMember": size, "minResources": room, **spec}
    return owned(
        {"apiVersion": api_version, "kind": "PodGroup", "metadata": {"name": name}, "spec": spec}, owner
    )


def trainer_group(size, cpu):
    owner = resource("trainer.kubeflow.org/v1alpha1", "TrainJob", "train")
    return pod_group(PLUGINS, "train", owner, size, {"cpu": str(cpu)}, scheduleTimeoutSeconds=60)


def job_set():
    return resource("jobset.x-k8s.io/v1alpha2", "JobSet", "train")


def trainer_job(owner, role, count, **options):
    """One replicated job of a TrainJob's JobSet."""
    name = f"train-{role}-0"
    template = pod(name, restartPolicy="OnFailure", **options)
    job = workload("Job", template, count, parallelism=count, completions=count, completionMode="Indexed")
    del job["spec"]["selector"]
    return owned({**job, "apiVersion": "batch/v1"}, owner)


def pytorch_job(name, scheduler):
    """The training operator's group, and the pods that it makes once that has left Pending."""
    owner = resource("kubeflow.org/v1", "PyTorchJob", name)
    pods = [
        pod(f"{name}-{task}-{at}", cpu=4, annotations={GROUP_NAME: name, TASK: task}, schedulerName=scheduler)
        for task, at in (("master", 0), ("worker", 0))
    ]
    return pod_group(VOLCANO, name, owner, 2, {"cpu": "8"}, queue="default"), [owned(p, owner) for p in pods]


def ray_cluster():
    """Its group, its head and three workers, of which the last comes by scaling up."""
    owner = resource("ray.io/v1", "RayCluster", "ray")

    def ray_pod(name, role, cpu):
        labels = {LABEL: "ray", "ray.io/cluster": "ray", "ray.io/node-type": role}
        return owned(pod(name, cpu=cpu, labels=labels, schedulerName=RAY_PROFILE), owner)

    pods = [ray_pod("ray-head", "head", 1), *(ray_pod(f"ray-worker-{at}", "worker", 3) for at in range(3))]
    return pod_group(PLUGINS, "ray", owner, 3, {"cpu": "7"}), pods


def spark_group():
    """The operator reads Spark's `512m` as a Kubernetes quantity, which is half a byte."""
    owner = resource("sparkoperator.k8s.io/v1beta2", "SparkApplication", "pi")
    return pod_group(PLUGINS, "pi-pg", owner, 1, {"cpu": "7", "memory": "1536m"})


def spark_pod(name, role, cpu, **spec):
    return pod(name, cpu=cpu, memory="896Mi", labels={LABEL: "pi-pg", "spark-role": role}, **spec)


def lws_leaders(replicas):
    """One StatefulSet makes the leaders of all replicas."""
    template = pod("serve", cpu=2, labels={f"{LWS}/name": "serve"})
    leaders = workload("StatefulSet", template, replicas, podManagementPolicy="Parallel")
    return owned(leaders, resource("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", "serve"))


def lws_leader(leaders, replica):
    """A webhook names the group, so the template does not."""
    return _in_group(member(leaders, replica), f"serve-{replica}-rev")


def lws_group(leader, size):
    return pod_group(VOLCANO, leader["metadata"]["annotations"][GROUP_NAME], leader, size, {"cpu": "6"})


def create_lws_workers(plane, leader):
    """Two, from a StatefulSet of their own, which has the leader's name and belongs to it."""
    template = pod(leader["metadata"]["name"], cpu=2, labels={f"{LWS}/name": "serve"})
    workers = workload("StatefulSet", template, 2, podManagementPolicy="Parallel", ordinals={"start": 1})
    workers, group = (
        plane.client.create(owned(workers, leader)),
        leader["metadata"]["annotations"][GROUP_NAME],
    )
    plane.client.create_all(_in_group(member(workers, at), group) for at in (1, 2))


def _in_group(manifest, name):
    return {**manifest, "metadata": {**manifest["metadata"], "annotations": {GROUP_NAME: name}}}
