"""The real kube-scheduler and Moorage judge one table of selectors, as the server stored them."""

from moorage.testing import Harness
from moorage.testing.control_plane import wait_for
from tests.plugins.devices.selector_table import ANSWERS, answer, manifests


def test_kube_scheduler_and_moorage_agree_on_every_selector(plane):
    client, h = plane.client, Harness()
    h.add(*client.create_all(manifests(ANSWERS)))
    h.run()
    names = {f"p{i}": expression for i, expression in enumerate(ANSWERS)}
    ours = {each: answer(h.node_of(name), h.message(name)) for name, each in names.items()}

    def all_attempted():
        pods = client.list("Pod")
        return all(each["status"].get("conditions") for each in pods) and pods

    plane.start_kube_scheduler(
        {"profiles": [{"schedulerName": "moorage"}], "clientConnection": {"qps": 1000, "burst": 1000}}
    )
    theirs = {
        names[each["metadata"]["name"]]: answer(
            each["spec"].get("nodeName"), each["status"]["conditions"][0].get("message", "")
        )
        for each in wait_for(all_attempted, "kube-scheduler to attempt every pod")
    }
    assert theirs == ANSWERS
    assert ours == theirs
