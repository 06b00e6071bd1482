"""The Dockerfile's steps, run in a folder in place of a container. They need the package index."""

import json
import os
import re
import shutil
import subprocess
import sysconfig
import tomllib
from importlib.metadata import distributions
from pathlib import Path

from packaging.utils import canonicalize_name

from moorage.testing.manifests import node, pod
from tests.e2e.account import MANIFESTS
from tests.e2e.daemon.support import wait_bound
from tests.e2e.install.support import apply, start_as_deployed, template

ROOT = MANIFESTS.parent
DOCKERFILE = (ROOT / "Dockerfile").read_text()
PREFIX = "/opt/moorage"


def instructions(name):
    return re.findall(rf"^{name} (.*)", DOCKERFILE, re.MULTILINE)


def build(source, prefix):
    source.mkdir()
    *copies, last = instructions("COPY")
    assert last == f"--from=build {PREFIX} {PREFIX}"
    for *names, target in map(str.split, copies):
        for name in names:
            (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, source / target)
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    for step in instructions("RUN"):
        command = step.replace(PREFIX, str(prefix))
        subprocess.run(command, shell=True, cwd=source, env={**os.environ, "PATH": path}, check=True)
    shutil.rmtree(source)  # The final stage does not have it.


def test_the_image_holds_the_locked_versions_and_its_entry_point_binds_a_pod(plane, tmp_path):
    prefix = tmp_path / "image"
    build(tmp_path / "src", prefix)

    folders = [str(folder) for folder in prefix.glob("lib/*/site-packages")]
    installed = {f"{canonicalize_name(each.name)}=={each.version}" for each in distributions(path=folders)}
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert installed - set((ROOT / "requirements.lock").read_text().split()) == {f"moorage=={version}"}
    assert not any(name.startswith(("pytest", "py-rattler")) for name in installed)

    apply(plane, MANIFESTS)
    spec = template(plane)["spec"]
    assert spec["containers"][0]["image"] == f"moorage:{version}"
    assert instructions("USER") == ["{runAsUser}:{runAsGroup}".format(**spec["securityContext"])]
    [[program]] = map(json.loads, instructions("ENTRYPOINT"))
    plane.client.create_all([node("n1"), pod("web")])
    start_as_deployed(plane, tmp_path, command=[prefix / Path(program).relative_to(PREFIX)])
    assert wait_bound(plane, "web") == "n1"
