"""The manual's quotas and reservations, with the configuration and rights that the component installs."""

import re

import pytest
import yaml

from moorage.testing import node, pod
from moorage.testing.control_plane import ApiError, wait_for
from tests.e2e.daemon.support import logged, wait_bound, wait_refused
from tests.e2e.install.support import DOCS, MANIFESTS, apply, objects, overlay, start_as_deployed
from tests.plugins.sharing.test_team_quotas import GPU, job, jobs, quota

PAGE = (DOCS / "gpus/sharing.md").read_text()
QUOTAS, SHORT = map(objects, re.findall(r"```yaml\n(.*?)```", PAGE, re.DOTALL))


def install(plane, root):
    apply(plane, root)
    plane.client.resource("TeamQuota")
    plane.start_kubelet()


def placed(plane, namespace):
    return sum("nodeName" in each["spec"] for each in plane.client.list("Pod", namespace))


def refusals(plane, namespace):
    conditions = (
        each for one in plane.client.list("Pod", namespace) for each in one["status"].get("conditions", ())
    )
    return {each["reason"]: each["message"] for each in conditions if each["status"] == "False"}


def row(plane, name):
    """What `kubectl get` shows, less the age."""
    path = plane.client.resource("TeamQuota").path(name=name)
    table = plane.client.request("GET", path, accept="application/json;as=Table;v=v1;g=meta.k8s.io")
    cells = zip(table["columnDefinitions"][1:-1], table["rows"][0]["cells"][1:-1], strict=True)
    return {column["name"]: cell for column, cell in cells if cell}


def test_limits_guarantees_and_a_senseless_quota(plane, tmp_path):
    install(plane, overlay(tmp_path, "batch"))
    names = ("vision", "speech", "lost")
    plane.client.create_all(
        {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": each}} for each in names
    )
    plane.client.create_all([*QUOTAS, quota("lost", parent="nobody"), node("n0", resources={GPU: 8})])
    for bad in (quota("bad", weight=0), quota("bad", limit=-1), quota("bad", guaranteed="many")):
        with pytest.raises(ApiError, match="Invalid value"):
            plane.client.create(bad)
    plane.client.create_all([*jobs("speech", 4, gpus=2), *jobs("lost", 1)])
    moorage = start_as_deployed(plane, tmp_path, webhook=False)

    held = wait_for(lambda: refusals(plane, "speech").get("QuotaExceeded"), "the limit to hold a pod")
    assert re.search(r"`(team speech .*?)`", PAGE)[1] in held
    shown = {"Parent": "research", "Weight": 1, "Used": f"{GPU}=6", "Borrowed": f"{GPU}=4", "Waiting": 1}
    wait_for(lambda: row(plane, "speech") == shown, "the columns to show the use")
    wait_for(
        lambda: "nobody does not exist" in row(plane, "lost").get("Problem", ""), "the problem to be shown"
    )
    wait_for(lambda: "QuotaInvalid" in refusals(plane, "lost"), "its pod to say so")

    plane.client.create_all(job("vision", "train", gpus=2, pods=2))
    wait_for(lambda: placed(plane, "vision") == 2, "the gang to get its team's guarantee")
    assert (placed(plane, "speech"), len(plane.client.list("Pod", "speech"))) == (2, 3)
    wait_for(lambda: row(plane, "research").get("Used") == f"{GPU}=8", "the parent to count both teams")
    assert logged(moorage, "missing permission") == []


def test_a_reservation_lets_a_short_pod_past_and_is_the_same_after_a_restart(plane, tmp_path):
    config = yaml.safe_load((MANIFESTS / "components/batch/config.yaml").read_text())
    config["profiles"][0]["pluginConfig"] = [{"name": "Reservations", "args": {"reserveAfterSeconds": 0}}]
    (overlay(tmp_path, "batch") / "manifests/components/batch/config.yaml").write_text(yaml.safe_dump(config))
    install(plane, tmp_path)
    plane.client.create_all(node(name, resources={GPU: 4}) for name in ("n0", "n1"))
    plane.client.create_all(job("default", "late", 4, nodeName="n0", activeDeadlineSeconds=7200))
    plane.client.create_all(job("default", "soon", 2, nodeName="n1", activeDeadlineSeconds=3600))
    wait_for(lambda: all("startTime" in each["status"] for each in plane.client.list("Pod")), "both to run")
    plane.client.create_all(job("default", "large", 4))
    moorage = start_as_deployed(plane, tmp_path, webhook=False)

    def promise():
        message = wait_refused(plane, "large-0", "Room is reserved for it on n1")["message"]
        return re.search(r"expected to start by .*? UTC", message)[0]

    before = promise()
    plane.client.create_all([*SHORT, pod("endless", resources={GPU: 1})])
    assert wait_bound(plane, "short") == "n1"
    wait_refused(plane, "endless", "reserved for pod large-0")

    moorage.stop()
    for name in ("large-0", "endless"):
        path = plane.client.resource("Pod").path("default", name, "status")
        plane.client.request(
            "PATCH", path, {"status": {"conditions": None}}, content_type="application/merge-patch+json"
        )
    start_as_deployed(plane, tmp_path, webhook=False)
    assert promise() == before
    wait_refused(plane, "endless", "reserved for pod large-0")

    for name in ("soon-0", "short"):
        plane.client.delete("Pod", name)
    assert wait_bound(plane, "large-0") == "n1"
