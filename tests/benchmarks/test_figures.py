import pytest

from benchmarks import alibaba, chart
from benchmarks.measure import Result, summarize
from benchmarks.report import cost_beside_plain, table
from benchmarks.timeline import Sample
from benchmarks.workloads import WORKLOADS, Options
from moorage.testing import Harness


def pod(uid, revision, node=None):
    return {"metadata": {"uid": uid, "resourceVersion": str(revision)}, "spec": {"nodeName": node}}


def event(uid, revision, reason):
    return {"metadata": {"resourceVersion": str(revision)}, "involvedObject": {"uid": uid}, "reason": reason}


def test_start_up_is_set_apart_and_deferred_writes_are_paid_for():
    samples = [
        Sample(revision=100, seconds=0, scheduler_cpu=0, server_cpu=10),
        Sample(revision=100, seconds=2, scheduler_cpu=1, server_cpu=11),
        Sample(revision=104, seconds=6, scheduler_cpu=5, server_cpu=15),
        Sample(revision=106, seconds=7, scheduler_cpu=6, server_cpu=20),
        Sample(revision=106, seconds=9, scheduler_cpu=6, server_cpu=20),
    ]
    pods = [pod("a", 101, "n"), pod("b", 102, "n"), pod("refused", 103), pod("c", 104, "n")]
    events = [event("a", 105, "Scheduled"), event("refused", 106, "FailedScheduling")]
    assert summarize(pods, events, samples, memory=50) == Result(
        pods_per_second=2 / 3,
        cpu_ms_per_pod=1000,
        cpu_ms_per_pod_with_start=1500,
        server_cpu_ms_per_pod=2000,
        peak_memory_mib=50,
        placed=3,
        events_written=2,
        events_dropped=2,
        first_binding_seconds=3,
        last_write_seconds=7,
    )


def test_the_table_has_medians_and_their_ratio():
    def runs(*rates):
        return [Result(rate, *[0] * 9) for rate in rates]

    lines = table({"kube-scheduler": runs(100, 900, 200), "moorage": runs(500, 10, 600)}).splitlines()
    assert [cell.strip() for cell in lines[2].split("|")[1:-1]] == [
        "pods bound a second",
        "200",
        "500",
        "2.50",
    ]


def test_a_rules_cost_is_a_ratio_of_medians_and_needs_plain():
    def runs(*costs):
        return [Result(0, cost, *[0] * 8) for cost in costs]

    assert cost_beside_plain(runs(3, 9, 1), runs(2, 1, 7)) == "CPU a pod: 1.50 times that of plain"
    assert cost_beside_plain(runs(3), []) == ""


@pytest.mark.parametrize("name", ["tree", "ha"])
def test_the_rules_workloads_are_placed_whole_with_no_warning(name):
    workload, h = WORKLOADS[name](Options(scale=0.005)), Harness()
    h.add(*workload.nodes, *workload.existing, *workload.pods)
    h.run()
    told = [reason for each in workload.pods for reason, _ in h.events(each["metadata"]["name"])]
    assert told == ["Scheduled"] * 25


def test_a_pod_of_the_trace_asks_for_whole_gpus_of_its_models(tmp_path):
    (tmp_path / alibaba.PODS_FILE).write_text("name,cpu_milli,memory_mib,num_gpu,gpu_spec\np,500,64,2,A|B\n")
    [spec] = [manifest["spec"] for manifest in alibaba.read_pods(tmp_path)]
    required = spec["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]
    assert spec["containers"][0]["resources"]["requests"] == {
        "cpu": "500m",
        "memory": "64Mi",
        "nvidia.com/gpu": "2",
    }
    assert required["nodeSelectorTerms"][0]["matchExpressions"][0]["values"] == ["A", "B"]


def test_a_folder_without_the_trace_says_where_to_get_it(tmp_path):
    with pytest.raises(alibaba.TraceError, match="published at https://"):
        alibaba.read_nodes(tmp_path)


def test_the_chart_shows_the_manuals_figures():
    page = chart.PAGE.read_text()
    assert chart.rates(page)["plain"].keys() == chart.SERIES.keys()
    assert chart.CHART.read_text() == chart.chart(page), "run python -m benchmarks.chart"
