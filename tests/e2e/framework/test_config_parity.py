"""kube-scheduler itself judges the files that the configuration tests use."""

import json
import subprocess

import pytest

from moorage.framework.config import load_settings
from moorage.framework.config.defaults import KUBE_SCHEDULER_POINTS
from moorage.framework.hooks import HOOKS_AT, points_of
from tests.framework.config.files import ACCEPTED, HEADER, REFUSED

# DynamicResources scores from 1.35 on, so the 1.34 that judges here has no such entry.
LATER = ("DynamicResources", "score")


@pytest.fixture
def file(tmp_path):
    return tmp_path / "config.yaml"


@pytest.fixture
def kube_scheduler(shared_plane, file):
    """Builds the profiles of a file, logs them, writes the file back in full, and exits."""

    def run(text):
        file.write_text(text)
        command = [
            shared_plane.program("kube-scheduler"),
            f"--config={file}",
            f"--write-config-to={file.with_name('written.yaml')}",
            f"--master={shared_plane.api_server.url}",
            "--secure-port=0",
            "--logging-format=json",
            "-v=2",
        ]
        return subprocess.run(command, capture_output=True, text=True, timeout=30, check=False)

    return run


def weights_by_point(run):
    """Of the first profile."""
    assert run.returncode == 0, run.stderr.splitlines()[-1]
    logged = next(json.loads(line)["Plugins"] for line in run.stderr.splitlines() if "starts to work" in line)
    return {
        point[0].lower() + point[1:]: {each["Name"]: each["Weight"] for each in plugins["Enabled"] or ()}
        for point, plugins in logged.items()
    }


@pytest.mark.parametrize("text", ACCEPTED.values(), ids=ACCEPTED)
def test_both_run_the_same_plugins_in_the_same_order_at_the_same_weights(kube_scheduler, file, text):
    theirs = weights_by_point(kube_scheduler(text))
    settings = load_settings(file)
    profile = settings.profiles[0]
    for point in (HOOKS_AT.keys() & theirs.keys()) - {"preFilter", "preScore"}:  # Ours follow the next point.
        ours = [name for name in profile.points[point] if point in KUBE_SCHEDULER_POINTS.get(name, ())]
        ours = [name for name in ours if (name, point) != LATER]
        assert ours == [name for name in theirs[point] if point in points_of(settings.installed[name])]
    assert {name: profile.plugins[name].weight for name in theirs["score"]} == theirs["score"]


@pytest.mark.parametrize("text", [text for text, _ in REFUSED.values()], ids=REFUSED)
def test_kube_scheduler_refuses_what_we_refuse(kube_scheduler, text):
    assert kube_scheduler(text).returncode != 0


def test_our_table_of_its_extension_points_is_right(kube_scheduler):
    served = {LATER[0]: {LATER[1]}}
    for point, plugins in weights_by_point(kube_scheduler(HEADER)).items():
        for name in plugins:
            served.setdefault(name, set()).add(point)
    assert served == KUBE_SCHEDULER_POINTS


def test_its_defaults_written_out_in_full_give_our_default_profile(kube_scheduler, file):
    assert kube_scheduler(HEADER).returncode == 0
    [written], [default] = load_settings(file.with_name("written.yaml")).profiles, load_settings().profiles
    assert written.points == default.points
    # A plugin that is named with no weight gets 1, as in later versions of kube-scheduler.
    assert [each.weight for each in written.plugins.values()] == [
        1 if name == LATER[0] else each.weight for name, each in default.plugins.items()
    ]
