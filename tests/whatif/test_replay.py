"""`moorage replay`, from the command line."""

import json
import re
import shlex
from pathlib import Path
from xml.etree import ElementTree

import pytest
from typer.testing import CliRunner

from moorage.cli import app
from moorage.whatif.replay import sheet, trace
from tests.whatif.support import thing

ROOT = Path(__file__).parent.parent.parent
GPU = "nvidia.com/gpu"


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def gpu_node(name, **spec):
    return thing(
        "v1", "Node", name, spec=spec, status={"capacity": {GPU: 8, "cpu": 8, "memory": "16Gi", "pods": 110}}
    )


def quota(team, **spec):
    return thing("moorage.dev/v1", "TeamQuota", team, spec={"namespaces": [team], **spec})


def config(*plugins, name="config.json"):
    profile = {
        "schedulerName": "moorage",
        "plugins": {"multiPoint": {"enabled": [{"name": n} for n in plugins]}},
    }
    kind = {"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"}
    Path(name).write_text(json.dumps({**kind, "profiles": [profile]}))
    return ["--config", name]


def run(text, *flags, cluster=None):
    Path("jobs.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    given = json.dumps(cluster or [gpu_node("a")])
    return CliRunner().invoke(
        app, ["replay", "jobs.csv", "-f", "-", *flags], input=given, catch_exceptions=False
    )


def runs(text, *flags, cluster=None):
    done = run(text, "-o", "json", *flags, cluster=cluster)
    assert done.exit_code == 0, done.stderr
    return json.loads(done.stdout)["runs"]


def each(result, field):
    return [job[field] for job in result["jobs"]]


def test_jobs_come_in_any_order_and_are_reported_in_the_files():
    [result] = runs("submit,duration,gpu\n30,10,8\n0,100,8\n10,50,8\n160,40,4\n5,1,9\n")
    assert (result["config"], each(result, "wait")) == ("default", [120, 0, 90, 0, None])
    assert f"Insufficient {GPU}" in result["jobs"][4]["message"]
    summary = result["summary"]
    assert summary["waits"] == {
        "jobs": 5,
        "never_started": 1,
        "mean": 52.5,
        "median": 0,
        "p95": 120,
        "longest": 120,
    }
    assert {size: waits["jobs"] for size, waits in summary["by_size"].items()} == {
        "1 to 4 GPUs": 1,
        "5 to 8 GPUs": 3,
        "over 8 GPUs": 1,
    }
    assert (summary["allocation"], summary["last_end"]) == ({GPU: 1}, 200)


def test_cpu_and_memory_are_for_each_pod():
    [result] = runs("submit,duration,pods,cpu,memory\n0,10,2,3500m,1Gi\n0,10,,2,\n0,10,1,,15Gi\n")
    assert each(result, "wait") == [0, 10, 10]
    assert result["summary"]["allocation"] == {"cpu": 9 / 16, "memory": 17 / 32}


@pytest.mark.parametrize("memory", ['"8,192Mi"', "8 192 Mi", "8 Gi", '"8,0Gi"'])
def test_a_number_before_a_unit_is_read_like_any_other(memory):
    [result] = runs(f"submit,duration,memory,priority\n0,10,{memory},\N{MINUS SIGN}1\n")
    assert result["summary"]["allocation"] == {"memory": 0.5}


def test_a_gang_starts_whole_and_gpu_jobs_tolerate_the_gpu_taint():
    tainted = gpu_node("b", taints=[{"key": GPU, "effect": "NoSchedule"}])
    [result] = runs(
        "submit,duration,pods,gpu\n0,100,1,1\n1,10,2,8\n2,10,1,8\n", cluster=[gpu_node("a"), tainted]
    )
    assert each(result, "wait") == [0, 99, 0]


def test_an_evicted_gang_starts_over_and_its_work_is_lost():
    text = "submit,duration,pods,gpu,priority\n0,100,2,8,0\n30,20,1,8,5\n"
    [result] = runs(text, cluster=[gpu_node("a"), gpu_node("b")])
    assert (each(result, "wait"), each(result, "end"), each(result, "evictions")) == (
        [0, 0],
        [150, 50],
        [1, 0],
    )
    assert result["summary"]["lost_work"] == {GPU: 16 * 30}


def test_a_job_is_stopped_at_its_limit():
    [result] = runs("submit,duration,gpu,limit\n0,100,8,40\n0,10,8,40\n")
    assert (each(result, "end"), result["summary"]["stopped_at_limit"]) == ([40, 50], 1)


def test_a_reservation_lets_only_a_job_pass_that_ends_in_time():
    text = "submit,duration,gpu,limit\n0,2000,4,2000\n1,100,8,\n700,5000,2,5000\n800,1000,2,1000\n"
    plain, reserving = runs(text, *config(name="plain.json"), *config("Reservations"))
    assert (plain["config"], each(plain, "wait")) == ("plain.json", [0, 5699, 0, 0])
    assert each(reserving, "wait") == [0, 1999, 1400, 0]


def test_quotas_count_where_their_plugin_is_enabled():
    text, cluster = (
        "submit,duration,gpu,team\n0,100,4,a\n0,100,4,a\n0,5,0,b\n",
        [gpu_node("n"), quota("a", limit={GPU: 4})],
    )
    [limited], [plain] = runs(text, *config("TeamQuotas"), cluster=cluster), runs(text, cluster=cluster)
    assert {team: waits["mean"] for team, waits in limited["summary"]["by_team"].items()} == {"a": 50, "b": 0}
    assert (each(plain, "wait"), limited["notes"]) == ([0, 0, 0], [])
    assert "had no effect: TeamQuota" in plain["notes"][0]


def test_a_mistyped_field_of_a_quota_is_named():
    cluster = [gpu_node("n"), quota("a", limits={GPU: 4})]
    done = run("submit,duration,gpu,team\n0,100,4,a\n", *config("TeamQuotas"), cluster=cluster)
    assert "its field 'limits' is unknown" in done.output


def test_a_team_takes_its_guarantee_back():
    cluster = [gpu_node("n"), quota("a", guaranteed={GPU: 4}), quota("b", guaranteed={GPU: 4})]
    text = "submit,duration,gpu,team\n0,100,4,a\n0,100,4,a\n10,20,4,b\n"
    [result] = runs(text, *config("TeamQuotas"), cluster=cluster)
    assert (each(result, "wait"), result["summary"]["lost_work"]) == ([0, 0, 0], {GPU: 40})


def plugin(body):
    Path("mine.py").write_text(f"from moorage import Plugin, Status\n\nclass Mine(Plugin):\n{body}\n")
    return ["--plugin", "mine.py"]


def test_a_plugin_may_refuse_a_job_any_number_of_times():
    body = "    def pre_filter(self, pod):\n        if pod.priority and self.scheduler.now < 3000:\n"
    flags = plugin(body + "            return Status.unresolvable('not yet')")
    text = "submit,duration,priority\n0,1,1\n" + "".join(f"{20 * at},1,0\n" for at in range(1, 151))
    assert each(runs(text, *flags)[0], "wait") == [3000] + [0] * 150


def test_a_plugin_that_always_fails_does_not_keep_it_going():
    done = run("submit,duration\n0,1\n9999999,1\n", *plugin("    def pre_filter(self, pod):\n        1 / 0"))
    assert re.search("left 2 jobs waiting, such as row 2: .*ZeroDivisionError", done.stdout)


CLEAN = "submit,duration,cpu,gpu,team\n2025-03-13 09:00:00,3600,0.5,8,a\n2025-03-13 13:30:00,1200.5,1,8,b\n"
SAVED = {
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n") + ",,,,\r\n\r\n",
    "title": "Jobs of March\n\n" + CLEAN.upper().replace(",", " , "),
    "tabs": CLEAN.replace(",", "\t"),
    "german": "sep=;\nsubmit;duration;cpu;gpu;team\n13.03.2025 09:00;3600;0,5;8;a\n13.03.2025 13:30;1.200,5;1;8,0;b",
    "american": 'submit,duration,cpu,gpu,team\n3/13/25 9:00 AM,"3,600",.5,8,a\n3/13/25 1:30 PM,"1,200.50",1,8,b\n',
    "months": CLEAN.replace("2025-03-13 09", "13-Mar-25 09").replace(
        "2025-03-13 13:30:00", '"March 13, 2025 1:30 PM"'
    ),
    "zones": CLEAN.replace(" 09:00:00", "T10:00:00+01:00").replace(" 13:30:00", "T13:30:00Z"),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_trace_as_a_spreadsheet_saves_it_reads_the_same(form):
    [saved], [clean] = runs(SAVED[form]), runs(CLEAN)
    assert (saved["summary"], each(saved, "end")) == (clean["summary"], [3600, 17400.5])


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("", "has no header"),
        ("submit,duration\n", "there is no job"),
        ("submit,gpu\n0,1\n", "row 1, column duration: is missing"),
        ("submit,duration,gpus\n0,1,1\n", "row 1, column gpus: did you mean gpu?"),
        ("submit,duration,gpu,GPU\n0,1,1,1\n", "row 1, column gpu: is given twice"),
        ("submit,duration\n0,1\n\n5\n", "row 4, column duration: is empty"),
        ("submit,duration\n0,1,5\n", "row 2, column 3: is past the header"),
        ('submit,duration\n0,1\n0,"1\n0,1\n', "row 3: cannot be read"),
        ("submit,duration\n0,nan\n", 'row 2, column duration: "nan": expected seconds'),
        ("submit,duration\n0,-1\n", "row 2, column duration"),
        ("submit;duration\n0;3.600\n", "may mark thousands or decimals"),
        ("submit;duration;memory\n0;1;1.024Mi\n", "may mark thousands or decimals"),
        ("submit,duration\n3/13/25 25:00 PM,1\n", "row 2, column submit"),
        ("submit,duration\n13 Mai 2025,1\n", "row 2, column submit"),
        ("submit,duration\n0,1\n2025-01-01,1\n", "row 3, column submit"),
        ("submit,duration\n2025-01-01,1\n2025-02-30,1\n", "row 3, column submit"),
        (
            "submit,duration\n1/1/2025,1\n1/2/2025,1\n",
            'row 3, column submit: "1/2/2025": the day or the month',
        ),
        ("submit,duration\n0,1\n1700000000,1\n", "row 3, column submit: is more than 5 years after row 2"),
        ("submit,duration\n45733.3333333,1\n", "looks like a spreadsheet's count of days"),
        ("submit,duration,gpu\n0,1,0.5\n", "row 2, column gpu"),
        ("submit,duration,pods\n0,1,0\n", "row 2, column pods"),
        ("submit,duration,memory\n0,1,lots\n", "row 2, column memory"),
        ("submit,duration,team\n0,1,a\x1b[2J\n", r'row 2, column team: "a\x1b[2J"'),
        ("submit,duration\n0,1\n".encode("utf-16"), 'line 1 is not UTF-8 text; save it as "CSV UTF-8"'),
        (
            "submit,duration,pods\n" + "0,1,10000\n" * 101,
            "row 102, column pods: is past the limit of 1,000,000",
        ),
    ],
    ids=lambda each: each[:40] if isinstance(each, str) else "bytes",
)
def test_bad_input_is_named_with_its_row_and_column(text, said):
    done = run(text)
    assert (done.exit_code, done.stdout) == (2, "")
    assert done.stderr.startswith("moorage: jobs.csv: ")
    assert said in done.stderr


def test_a_trace_may_be_only_so_large(monkeypatch):
    monkeypatch.setattr(trace, "MAX_JOBS", 2)
    assert "row 4: is past the limit of 2 jobs" in run("submit,duration\n" + "0,1\n" * 3).stderr
    monkeypatch.setattr(sheet, "MAX_BYTES", 10)
    assert "larger than the limit of 10 bytes" in run("submit,duration\n0,1\n").stderr


def test_it_needs_nodes():
    done = run(CLEAN, cluster=[quota("a")])
    assert (done.exit_code, "there is no Node" in done.stderr) == (2, True)


@pytest.mark.parametrize("jobs", ["0,0,0,", "0,5,99,", "0,50,8,\n1,50,8,"])
def test_the_page_plots_each_configuration_and_shows_names_as_text(jobs):
    flags = [*config(name="<b>.json"), *config("Reservations"), "--html", "page.html"]
    assert run(f"submit,duration,gpu,<script>\n{jobs}\n", *flags).exit_code == 0
    page = Path("page.html").read_text()
    assert ("<script>" in page, "<b>" in page, "&lt;script&gt;" in page) == (False, False, True)
    plot = ElementTree.fromstring(re.search("<svg.*</svg>", page, re.DOTALL)[0])
    assert "<b>.json" in plot.itertext()
    lines = [line.get("points") for line in plot.findall("{*}polyline")]
    assert (len(lines), "nan" in "".join(lines)) == (6, False)


def test_the_examples_in_the_manual_print_what_it_shows(monkeypatch):
    page = (ROOT / "docs/what-if/replay.md").read_text()
    [(folder, flags, shown)] = re.findall(r"```console\n\$ cd (.*)\n\$ moorage (replay .*)\n([^`]+)```", page)
    monkeypatch.chdir(ROOT / folder)
    assert CliRunner().invoke(app, shlex.split(flags)).stdout == shown
    assert (ROOT / "docs/examples/jobs.csv").read_text().startswith(re.search("```csv\n([^`]+)```", page)[1])
