"""The examples in the docs work as printed."""

import re
from pathlib import Path

import pytest

from moorage.testing import Harness, node, pod
from moorage.testing.manifests import member, workload
from tests.plugins.support import HOST, in_zones, spread

ROOT = Path(__file__).parent.parent
MANUAL = sorted((ROOT / "docs").rglob("*.md"))
PAGES = [*sorted(ROOT.glob("*.md")), ROOT / "plugins/examples/README.md", *MANUAL]


def run_python_of(page):
    names = {"__name__": __name__}
    for block in re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL):
        exec(block, names)
    return names


@pytest.mark.parametrize("page", ["README.md", "docs/plugins/plugins.md"])
def test_cool_racks_takes_its_argument_filters_and_scores(page):
    config = {"profiles": [{"pluginConfig": [{"name": "CoolRacks", "args": {"maxCelsius": 25}}]}]}
    h = Harness(run_python_of(page)["CoolRacks"], config=config)
    h.add(*(node(f"at-{heat}", labels={"celsius": str(heat)}) for heat in (26, 24, 10)), pod("p"))
    h.run()
    assert h.node_of("p") == "at-10"
    assert h.decision("p").node_scores().keys() == {"at-24", "at-10"}


def test_the_example_of_a_test_passes():
    run_python_of("docs/plugins/plugins.md")["test_a_pod_waits_for_the_rack_to_cool"]()


def test_the_example_of_a_custom_resource_refuses_and_wakes():
    h = Harness(run_python_of("docs/plugins/plugins.md")["RacksInService"])
    rack = {
        "apiVersion": "example.com/v1",
        "kind": "Rack",
        "metadata": {"name": "r"},
        "spec": {"inService": False},
    }
    h.add(rack, node("n", labels={"rack": "r"}), pod("p"))
    h.run()
    assert "1 rack out of service" in h.message("p")
    h.patch(rack, spec={"inService": True})
    h.run()
    assert h.node_of("p") == "n"


def test_the_example_of_groups_keeps_one_in_its_zone():
    h = Harness(run_python_of("docs/plugins/plugins.md")["StayTogether"])
    h.add(node("small", cpu=2, zone="a"), node("large", cpu=64, zone="b"))
    labels = {"moorage.dev/group": "g"}
    h.add(
        pod("first", labels=labels, nodeName="small"),
        pod("second", cpu=1, labels=labels),
        pod("other", cpu=1),
    )
    h.run()
    assert (h.node_of("second"), h.node_of("other")) == ("small", "large")


def test_the_example_of_post_filter_evicts_only_a_free_pod_and_only_for_a_paid_one():
    h = Harness(run_python_of("docs/plugins/preemption.md")["PaidBeforeFree"])
    h.add(node("a"), node("b"), pod("other", cpu=4, nodeName="a"), pod("unpaid", cpu=4))
    h.add(pod("free", cpu=4, nodeName="b", labels={"tier": "free"}))
    h.run()
    assert h.evicted == []
    h.add(pod("paid", cpu=4, labels={"tier": "paid"}))
    h.run()
    h.delete(pod("free"))
    h.run()
    assert (h.evicted, h.node_of("paid")) == (["free"], "b")


def test_the_example_of_a_guard_spares_a_group_at_the_cost_of_a_higher_pod():
    h = Harness(run_python_of("docs/plugins/preemption.md")["KeepOneRunning"])
    h.add(*(pod(f"db-{i}", cpu=2, nodeName="a", labels={"moorage.dev/group": "db"}) for i in range(2)))
    h.add(node("a"), node("b"), pod("lone", cpu=4, nodeName="b", priority=5), pod("p", cpu=4, priority=9))
    h.run()
    assert h.evicted == ["lone"]


def test_the_example_of_a_hold_keeps_room_from_all_but_repairs():
    h = Harness(run_python_of("docs/plugins/holds.md")["RoomForRepairs"])
    h.add(node("n", cpu=4), pod("urgent", cpu=3, priority=9), pod("fix", cpu=3, labels={"role": "repair"}))
    h.run()
    assert (h.node_of("urgent"), h.node_of("fix")) == (None, "n")


def test_the_example_of_a_clash_refuses_another_schedulers_binding():
    h = Harness(run_python_of("docs/plugins/holds.md")["OneLicenceANode"])
    h.add(
        node("n"),
        pod("ours", labels={"licence": "x"}),
        pod("theirs", labels={"licence": "x"}, schedulerName="other"),
    )
    h.run()
    assert "licence of node n is used twice" in h.review_binding("theirs", "n")


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"


def test_the_index_lists_every_page():
    index = ROOT / "docs/README.md"
    listed = {index.parent / file for file in re.findall(r"\]\(([^)#]+)", index.read_text())}
    assert set(MANUAL) - listed == {index}


def test_the_annotations_in_the_readme_do_what_it_says():
    shown = dict(
        re.findall(r"^\| \[`(moorage\.dev/[\w-]+): (.*?)`\]", (ROOT / "README.md").read_text(), re.MULTILINE)
    )

    def placed(name, replicas):
        h, asks = in_zones("abc", each=3), {f"moorage.dev/{name}": shown.pop(f"moorage.dev/{name}")}
        db = workload("StatefulSet", pod("db", cpu="500m", annotations=asks), replicas)
        h.add(db, *(member(db, i) for i in range(replicas)))
        h.run()
        assert {reason for i in range(replicas) for reason, _ in h.events(f"db-{i}")} == {"Scheduled"}
        return h, db

    assert spread(placed("ha", 3)[0]) == {"a": 1, "b": 1, "c": 1}
    h, _ = placed("placement", 9)
    assert (spread(h), list(spread(h, HOST).values())) == ({"a": 3, "b": 3, "c": 3}, [3, 3, 3])
    h, db = placed("stable", 1)
    home = h.node_of("db-0")
    h.delete(pod("db-0"))
    assert [hold.pod.node_name for hold in h.engine.holds()] == [home]
    h.add(node("roomier", cpu=9999), member(db, 0))
    h.run()
    assert (h.node_of("db-0"), shown) == (home, {})
