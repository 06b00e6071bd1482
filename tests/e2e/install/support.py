"""Applying the manifests, and running their Deployment's container as a plain process."""

import os
import re
import shutil
import subprocess
import sys
from base64 import b64decode
from pathlib import Path

import yaml

from moorage.testing.binaries import find_helm
from moorage.testing.control_plane import ApiError, wait_for
from moorage.testing.manifests import pod
from tests.e2e.account import MANIFESTS, may
from tests.e2e.daemon.support import metric, wait_logged, write_kubeconfig

DOCS = MANIFESTS.parent / "docs"
CHART = MANIFESTS / "chart"
HELM_3, HELM_4 = "3.19", "4.2"


def apply(plane, folder):
    command = [plane.program("kubectl"), "--kubeconfig", plane.kubeconfig, "--cache-dir", plane.folder]
    done = subprocess.run([*command, "apply", "-k", folder], capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (0, "")  # Warnings go there too.


def run_helm(plane, *args, version=HELM_4):
    homes = {f"HELM_{kind}_HOME": str(plane.folder / "helm") for kind in ("CACHE", "CONFIG", "DATA")}
    env = {name: value for name, value in os.environ.items() if not name.startswith("HELM_")} | homes
    command = [find_helm(version), "--kubeconfig", plane.kubeconfig, "--qps=1000", *args]
    return subprocess.run(command, env=env, capture_output=True, text=True, check=False)


def helm(plane, *args, version=HELM_4):
    done = run_helm(plane, *args, version=version)
    assert done.returncode == 0, done.stderr
    return done.stdout


def objects(text):
    return [each for each in yaml.safe_load_all(text) if each]


def readme_plugin():
    return re.search(r"```python\n(.*?)```", (DOCS.parent / "README.md").read_text(), re.DOTALL)[1]


def copy_manifests(root):
    return Path(shutil.copytree(MANIFESTS, root / "manifests", dirs_exist_ok=True))


def write_examples(page, root):
    """Saves each example that begins with its file's name, beside a copy of the manifests."""
    copy_manifests(root)
    for name, text in re.findall(r"```yaml\n# (\S+)\n(.*?)```", (DOCS / page).read_text(), re.DOTALL):
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_text(text)


def overlay(root, *components):
    copy_manifests(root)
    paths = [f"manifests/components/{name}" for name in components]
    (root / "kustomization.yaml").write_text(
        yaml.safe_dump({"resources": ["manifests"], "components": paths})
    )
    return root


def template(plane, namespace="moorage-system"):
    [deployment] = plane.client.list("Deployment", namespace)
    return deployment["spec"]["template"]


def start_as_deployed(plane, root, namespace="moorage-system", command=(), webhook=True, flags=()):
    """With the stored Deployment's account, arguments and mounted files, which are put under `root`."""
    spec = template(plane, namespace)["spec"]
    [container] = spec["containers"]
    verb, *args = container["args"]
    assert verb == "run"
    ports = {each["name"]: each["containerPort"] for each in container["ports"]}
    args.remove(f"--listen=:{ports['http']}")  # Tests keep to loopback.
    if "webhook" in ports:
        args.remove(f"--webhook-listen=:{ports['webhook']}")
        args += ["--webhook-listen=127.0.0.1:0"] * webhook
    for path, folder in mount_volumes(plane, root, namespace).items():
        args = [re.sub(f"={path}(?=/|$)", f"={folder}", arg) for arg in args]
    rights = [{"resource": "nodes"}, {"resource": "configmaps", "namespace": namespace}]
    kubeconfig = kubeconfig_of(plane, root, namespace, spec, [{"verb": "list", **each} for each in rights])
    moorage = plane.start_moorage(
        *args, *flags, "--leader-elect", "--kubeconfig", kubeconfig, command=command
    )
    return moorage.wait_ready()


def mount_volumes(plane, root, namespace="moorage-system"):
    """As a kubelet would, at first and whenever a Secret changes. Gives the folder for each mount path."""
    spec, folders = template(plane, namespace)["spec"], {}
    volumes = {volume["name"]: volume for volume in spec["volumes"]}
    for mount in spec["containers"][0]["volumeMounts"]:
        if "emptyDir" in volumes[mount["name"]]:
            continue
        folder = folders[mount["mountPath"]] = root / namespace / mount["name"]
        folder.mkdir(parents=True, exist_ok=True)
        if secret := volumes[mount["name"]].get("secret"):
            data = plane.client.get("Secret", secret["secretName"], namespace).get("data", {})
            data = {name: b64decode(text).decode() for name, text in data.items()}
        else:
            data = plane.client.get("ConfigMap", volumes[mount["name"]]["configMap"]["name"], namespace)[
                "data"
            ]
        for name, text in data.items():
            (folder / name).write_text(text)
    return folders


def kubeconfig_of(plane, root, namespace, pod_spec, awaited_rights=()):
    account = pod_spec["serviceAccountName"]
    user = f"system:serviceaccount:{namespace}:{account}"
    wait_for(lambda: all(may(plane, user, **each) for each in awaited_rights), "the rights to take effect")
    token = plane.kubectl("create", "token", account, "--namespace", namespace).strip()
    (root / namespace).mkdir(exist_ok=True)
    return write_kubeconfig(root / namespace / f"{account}.kubeconfig", plane, token=token)


def run_job(plane, root, namespace="moorage-system"):
    """The stored Job's container, with its account and arguments. Gives what it prints."""
    [job] = plane.client.list("Job", namespace)
    spec = job["spec"]["template"]["spec"]
    kubeconfig = kubeconfig_of(plane, root, namespace, spec)
    command = [sys.executable, "-m", "moorage", *spec["containers"][0]["args"], "--kubeconfig", kubeconfig]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


def route_service(plane, moorage, namespace="moorage-system"):
    """There is no kube-proxy, so the webhook's Service becomes a name for loopback, at this replica's port."""
    [service] = [
        each for each in plane.client.list("Service", namespace) if "webhook" in each["metadata"]["name"]
    ]
    name = service["metadata"]["name"]
    external = {"type": "ExternalName", "externalName": "127.0.0.1", "clusterIP": None, "clusterIPs": None}
    plane.client.patch(
        "Service", name, {"spec": {**external, "ipFamilies": None, "ipFamilyPolicy": None}}, namespace
    )
    change = [
        {"op": "replace", "path": "/webhooks/0/clientConfig/service/port", "value": webhook_port(moorage)}
    ]
    path = plane.client.resource("ValidatingWebhookConfiguration").path(name=webhook_name(plane, namespace))
    plane.client.request("PATCH", path, change, content_type="application/json-patch+json")


def webhook_name(plane, namespace):
    """Of the ValidatingWebhookConfiguration, and of the Secret."""
    volumes = template(plane, namespace)["spec"]["volumes"]
    return next(each["secret"]["secretName"] for each in volumes if "secret" in each)


def webhook_port(moorage):
    return int(wait_logged(moorage, "the webhook is listening")["address"].rpartition(":")[2])


def wait_reviewing(plane, moorage):
    """Until a binding passes through this replica."""
    probe = plane.client.create(pod(f"probe-{moorage.pid}", schedulerName="nobody"))["metadata"]["name"]
    before = metric(moorage, "moorage_binding_reviews_total")

    def passes():
        assert bind(plane, probe, "nowhere", dry_run=True) is None
        return metric(moorage, "moorage_binding_reviews_total") > before

    wait_for(passes, "the API server to call the webhook")
    plane.client.delete("Pod", probe)


def bind(plane, name, node_name, namespace="default", dry_run=False, path="pods/{name}/binding"):
    """As another scheduler. Gives the server's refusal, if any."""
    binding = {"metadata": {"name": name}, "target": {"kind": "Node", "name": node_name}}
    url = f"/api/v1/namespaces/{namespace}/{path.format(name=name)}{'?dryRun=All' * dry_run}"
    try:
        plane.client.request("POST", url, binding)
    except ApiError as error:
        return str(error)
    return None


def deploy(plane, root, folder=MANIFESTS, namespace="moorage-system"):
    """All that follows from `kubectl apply -k` in a cluster, with one replica."""
    apply(plane, folder)
    run_job(plane, root, namespace)
    moorage = start_as_deployed(plane, root, namespace)
    route_service(plane, moorage, namespace)
    wait_logged(moorage, "scheduling")
    wait_reviewing(plane, moorage)
    return moorage
