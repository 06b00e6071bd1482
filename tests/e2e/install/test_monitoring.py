"""The alerts and the dashboard ask only for what a running daemon serves."""

import json
import re

from prometheus_client.parser import text_string_to_metric_families

from moorage.testing.control_plane import wait_for
from moorage.testing.manifests import node, pod
from tests.e2e.daemon.support import wait_logged
from tests.e2e.install.support import DOCS, apply, overlay, start_as_deployed, template
from tests.plugins.sharing.test_team_quotas import quota

ADDED_BY_PROMETHEUS = {"job", "namespace", "pod"}
POLLING = """
from moorage import Plugin
class Polling(Plugin):
    async def poll(self, api): ...
    def score(self, pod, node): return 0
"""


def definition(kind):
    """Stands in for the Prometheus Operator's, without its schema."""
    group, plural = "monitoring.coreos.com", f"{kind.lower()}s"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
        },
    }


def selectors(query):
    """Each metric that the query reads, with the labels that it must have."""
    found = re.findall(r"(\w+)\{(.*?)\}", query)
    bare = re.sub(r"\w+\{.*?\}|\[.*?\]|(\w+ by|on) \(.*?\)|\w+ ?\(|\b(and|unless|or)\b", "", query)
    assert not re.search("[a-z]", bare), f"a metric with no job, which kube-scheduler may serve too: {query}"
    for name, matchers in found:
        labels = dict(re.findall(r'(\w+)="(.*?)"', matchers))
        assert labels["job"] == "moorage"
        yield name, {key: value for key, value in labels.items() if key not in ADDED_BY_PROMETHEUS}


def test_every_metric_exists_and_every_alert_is_documented(plane, tmp_path):
    for kind in ("ServiceMonitor", "PrometheusRule"):
        plane.client.create(definition(kind))
        plane.client.resource(kind)
    apply(plane, overlay(tmp_path, "monitoring", "batch"))
    plane.client.resource("TeamQuota")
    plane.client.create(quota("default", guaranteed=1))
    plane.client.create_all([node("n1"), pod("web"), pod("huge", cpu=999)])
    (polling := tmp_path / "polling.py").write_text(POLLING)
    moorage = start_as_deployed(plane, tmp_path, flags=["--plugin", polling])
    wait_logged(moorage, "pod bound")
    wait_logged(moorage, "pod waits")
    wait_for(lambda: "status" in plane.client.get("TeamQuota", "default"), "the team to be reported")

    def stored(kind, name="moorage"):
        return plane.client.get(kind, name, "moorage-system")

    [group] = stored("PrometheusRule")["spec"]["groups"]
    panels = json.loads(stored("ConfigMap", "moorage-dashboard")["data"]["moorage.json"])["panels"]
    queries = [each["expr"] for each in (*group["rules"], *(t for panel in panels for t in panel["targets"]))]
    wanted = [(name, labels) for query in queries for name, labels in selectors(query) if name != "up"]
    served = [s for family in text_string_to_metric_families(moorage.get("/metrics")) for s in family.samples]
    assert len(wanted) > len(panels)
    assert [
        (name, labels)
        for name, labels in wanted
        if not any(s.name == name and labels.items() <= s.labels.items() for s in served)
    ] == []

    documented = re.findall(
        r"^\| `(Moorage\w+)` \| (\w+)", (DOCS / "operating/alerts.md").read_text(), re.MULTILINE
    )
    assert documented == [(rule["alert"], rule["labels"]["severity"]) for rule in group["rules"]]

    for rule in group["rules"]:
        page, anchor = rule["annotations"]["runbook_url"].split("#")
        assert (
            f'`{rule["alert"]}` | {rule["labels"]["severity"]} | <a id="{anchor}">'
            in (DOCS.parent / page).read_text()
        )

    monitor, service = stored("ServiceMonitor")["spec"], stored("Service")
    assert monitor["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
    assert service["metadata"]["labels"][monitor["jobLabel"]] == "moorage"
    assert service["spec"]["selector"].items() <= template(plane)["metadata"]["labels"].items()
