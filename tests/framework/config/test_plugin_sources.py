import sys

import pytest

from moorage.framework.config import ConfigError, load_settings
from moorage.framework.plugin import Plugin

IMPORT = "from moorage.framework.plugin import Plugin\n"


class Cool(Plugin):
    weight = 4

    def filter(self, pod, node): ...

    def prefer(self, pod, node): ...

    def score(self, pod, node): ...


class Newest(Plugin):
    def queue_sort(self, pod): ...


def configured(**points):
    return {"profiles": [{"plugins": points}]}


def named(*names):
    return [{"name": name} for name in names]


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))

    def write(name, text):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return write


@pytest.fixture
def install(write, tmp_path):
    def install(entry_point):
        write("outsider-1.dist-info/METADATA", "Name: outsider\nVersion: 1\n")
        write("outsider-1.dist-info/entry_points.txt", f"[moorage.plugins]\n{entry_point}\n")
        sys.path.append(str(tmp_path))

    return install


def test_a_given_plugin_runs_last_in_every_profile_at_its_own_weight():
    settings = load_settings({"profiles": [{"schedulerName": "a"}, {"schedulerName": "b"}]}, plugins=[Cool])
    for profile in settings.profiles:
        assert [at for at, names in profile.points.items() if names[-1:] == ["Cool"]] == [
            "filter",
            "prefer",
            "score",
        ]
        assert profile.plugins["Cool"].weight == 4


def test_setting_a_given_plugins_weight_does_not_switch_off_its_filter():
    config = configured(score={"enabled": [{"name": "Cool", "weight": 9}]}, prefer={"disabled": named("*")})
    [profile] = load_settings(config, plugins=[Cool]).profiles
    assert (profile.plugins["Cool"].weight, profile.points["filter"][-1]) == (9, "Cool")
    assert profile.points["prefer"] == []


def test_a_given_plugin_that_no_profile_runs_gets_a_warning():
    settings = load_settings(configured(multiPoint={"disabled": named("Cool")}), plugins=[Cool])
    assert "Cool" not in settings.profiles[0].plugins
    assert settings.warnings == ["the plugin Cool is disabled in every profile"]


def test_another_queue_sort_must_replace_the_default_in_all_profiles():
    with pytest.raises(ConfigError, match="PrioritySort and Newest are enabled"):
        load_settings(plugins=[Newest])
    profiles = [
        {"schedulerName": name, "plugins": {"multiPoint": {"disabled": named(name)}}}
        for name in ("PrioritySort", "Newest")
    ]
    assert load_settings({"profiles": profiles[:1]}, plugins=[Newest]).profiles[0].points["queueSort"] == [
        "Newest"
    ]
    with pytest.raises(ConfigError, match="all profiles share one queue"):
        load_settings({"profiles": profiles}, plugins=[Newest])


@pytest.mark.parametrize(("flag", "runs"), [("", True), (" StableScheduling = False, ", False)])
def test_a_gate_that_is_off_removes_its_plugin_even_where_it_is_named(flag, runs):
    config = configured(prefer={"enabled": named("StableScheduling")})
    settings = load_settings(config, feature_gates=flag)
    assert settings.feature_gates == {"StableScheduling": runs, "ReplicaSharing": True}
    assert ("StableScheduling" in settings.profiles[0].plugins) == runs


def test_a_file_gives_the_plugins_that_it_defines_and_may_import_its_siblings(write):
    write("rack_helpers.py", IMPORT + "Celsius = int\nclass Imported(Plugin): ...")
    file = write(
        "queue.py",
        "from __future__ import annotations\nfrom queue import Queue\n"
        "from rack_helpers import Celsius, Imported\n"
        "class _Base(Imported):\n  limit: Celsius = 3\nclass Second(_Base): ...\nclass First(_Base): ...",
    )
    [profile] = load_settings(plugin_files=[file, file]).profiles
    assert [name for name in profile.plugins if name not in load_settings().installed] == ["Second", "First"]
    assert profile.plugins["First"].arguments == {"limit": 3}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, ": cannot be read: No such file or directory"),
        (IMPORT, ": defines no plugin"),
        ("\nclass (", ", line 2: does not import: SyntaxError"),
        (
            "\n\nimport not_there",
            ", line 3: does not import: ModuleNotFoundError: No module named 'not_there'",
        ),
        ("import json\njson.loads('')", ", line 2: does not import: JSONDecodeError"),
        ("raise SystemExit(3)", ", line 1: does not import: SystemExit: 3"),
        (IMPORT + "class NodeName(Plugin): ...", ": the plugin name 'NodeName' is already taken by moorage_"),
    ],
)
def test_a_bad_plugin_file_is_named_with_the_cause(write, tmp_path, text, message):
    file = tmp_path / "absent.py" if text is None else write("bad.py", text)
    with pytest.raises(ConfigError) as refusal:
        load_settings(plugin_files=[file])
    assert str(refusal.value).startswith(f"{file}{message}")


def test_an_installed_plugin_runs_only_where_a_profile_enables_it(write, install):
    write("outsider_plugin.py", IMPORT + "class Outsider(Plugin):\n  def filter(self, pod, node): ...")
    install("Outsider = outsider_plugin:Outsider")
    assert "Outsider" not in load_settings().profiles[0].plugins
    [profile] = load_settings(configured(filter={"enabled": named("Outsider")})).profiles
    assert profile.points["filter"][-1] == "Outsider"


@pytest.mark.parametrize(
    ("target", "cause"),
    [
        ("not_there:Outsider", "No module named 'not_there'"),
        ("json:loads", "no subclass of moorage.Plugin"),
        ("moorage_plugins.node_name:NodeName", "must have the plugin's name, 'NodeName'"),
    ],
)
def test_a_broken_package_is_an_error_only_where_it_is_enabled(install, target, cause):
    install(f"Outsider = {target}")
    [warning] = load_settings().warnings
    assert cause in warning
    with pytest.raises(ConfigError, match=cause):
        load_settings(configured(multiPoint={"enabled": named("Outsider")}))
