"""Applying the manifests, and running their Deployment's container as a plain process."""

import re
import shutil
import subprocess
from pathlib import Path

import yaml

from moorage.testing.control_plane import wait_for
from tests.e2e.account import MANIFESTS, may
from tests.e2e.daemon.support import write_kubeconfig

DOCS = MANIFESTS.parent / "docs"


def apply(plane, folder):
    command = [plane.program("kubectl"), "--kubeconfig", plane.kubeconfig, "--cache-dir", plane.folder]
    done = subprocess.run([*command, "apply", "-k", folder], capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (0, "")  # Warnings go there too.


def copy_manifests(root):
    return Path(shutil.copytree(MANIFESTS, root / "manifests"))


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


def start_as_deployed(plane, root, namespace="moorage-system", command=()):
    """With the stored Deployment's account, arguments and mounted files, which are put under `root`."""
    spec = template(plane, namespace)["spec"]
    [container] = spec["containers"]
    verb, *args = container["args"]
    assert verb == "run"
    args.remove(f"--listen=:{container['ports'][0]['containerPort']}")  # Tests keep to loopback.
    volumes = {volume["name"]: volume["configMap"]["name"] for volume in spec["volumes"]}
    for mount in container["volumeMounts"]:
        folder = root / namespace / mount["name"]
        folder.mkdir(parents=True)
        for name, text in plane.client.get("ConfigMap", volumes[mount["name"]], namespace)["data"].items():
            (folder / name).write_text(text)
        args = [arg.replace(f"={mount['mountPath']}/", f"={folder}/") for arg in args]

    account = spec["serviceAccountName"]
    user = f"system:serviceaccount:{namespace}:{account}"
    for request in ({"resource": "nodes"}, {"resource": "configmaps", "namespace": namespace}):
        wait_for(
            lambda request=request: may(plane, user, verb="list", **request), "the rights to take effect"
        )
    token = plane.kubectl("create", "token", account, "--namespace", namespace).strip()
    kubeconfig = write_kubeconfig(root / namespace / "kubeconfig", plane, token=token)
    return plane.start_moorage(
        *args, "--leader-elect", "--kubeconfig", kubeconfig, command=command
    ).wait_ready()
