import re
from dataclasses import astuple
from pathlib import Path

import pytest

from moorage.framework.config import ConfigError, load_settings
from tests.framework.config.files import ACCEPTED, REFUSED


@pytest.fixture
def load(tmp_path):
    def load(text, **flags):
        (tmp_path / "config.yaml").write_text(text)
        return load_settings(tmp_path / "config.yaml", **flags)

    return load


@pytest.mark.parametrize("text", ACCEPTED.values(), ids=ACCEPTED)
def test_an_accepted_file_gives_profiles_that_can_bind(load, text):
    assert {tuple(profile.points["bind"]) for profile in load(text).profiles} == {("DefaultBinder",)}


@pytest.mark.parametrize(("text", "message"), REFUSED.values(), ids=REFUSED)
def test_a_refusal_names_the_file_and_the_fault(load, tmp_path, text, message):
    with pytest.raises(ConfigError) as refusal:
        load(text)
    assert str(refusal.value).startswith(f"{tmp_path / 'config.yaml'}: ")
    assert message in str(refusal.value)


def test_the_defaults():
    settings = load_settings()
    [profile] = settings.profiles
    assert (profile.name, profile.percentage_of_nodes_to_score) == ("moorage", None)
    assert (settings.initial_backoff, settings.max_backoff) == (1, 10)
    assert astuple(settings.client_connection) == ("", 0, 100)
    assert astuple(settings.leader_election) == (True, 15, 10, 2, "leases", "moorage", "kube-system")
    assert settings.warnings == []


def test_durations_become_seconds(load):
    election = load(ACCEPTED["durations"]).leader_election
    assert (election.lease_duration, election.renew_deadline, election.retry_period) == (60.5, 10, 0.5)


def test_a_negative_rate_is_no_limit(load):
    assert load(ACCEPTED["a negative rate"]).client_connection.qps == 0


def test_a_profiles_percentage_overrides_the_files_even_with_zero():
    profiles = [{"schedulerName": "a"}, {"schedulerName": "b", "percentageOfNodesToScore": 0}]
    settings = load_settings({"percentageOfNodesToScore": 30, "profiles": profiles})
    assert [profile.percentage_of_nodes_to_score for profile in settings.profiles] == [30, 0]


@pytest.mark.parametrize(("point", "runs"), [("preFilter", True), ("filter", False)])
def test_a_built_ins_pre_filter_runs_exactly_when_its_filter_is_enabled(point, runs):
    [profile] = load_settings({"profiles": [{"plugins": {point: {"disabled": [{"name": "*"}]}}}]}).profiles
    assert ("NodeAffinity" in profile.points["preFilter"]) == runs


def test_flags_override_the_file():
    config = {"profiles": [{"schedulerName": "a"}], "leaderElection": {"leaseDuration": "1s"}}
    settings = load_settings(config, scheduler_name="b", leader_elect=False)
    assert (settings.profiles[0].name, settings.leader_election.leader_elect) == ("b", False)


@pytest.mark.parametrize(
    ("config", "flags", "message"),
    [
        (Path("absent.yaml"), {}, "absent.yaml: cannot be read: No such file"),
        ({"extenders": [{"prioritizeVerb": "p"}]}, {}, "needs a weight above 0"),
        ({"leaderElection": {"retryPeriod": "9s"}}, {}, "10s must exceed 1.2 times retryPeriod, 9s"),
        ({"profiles": [{"schedulerName": "a"}, {"schedulerName": "b"}]}, {"scheduler_name": "a"}, "several"),
        (None, {"scheduler_name": ""}, "--scheduler-name: the name is empty"),
        (None, {"feature_gates": "StableSheduling=true"}, "did you mean 'StableScheduling'"),
        (None, {"feature_gates": "StableScheduling"}, "write StableScheduling=true or"),
    ],
)
def test_other_refusals(config, flags, message):
    with pytest.raises(ConfigError, match=message):
        load_settings(config, **flags)


@pytest.mark.parametrize(
    ("case", "warning"),
    [
        ("a second document", "only the first of its 2 documents is read"),
        ("an unknown plugin disabled", "score.disabled[0] has no effect: unknown plugin 'SelectorSpread'"),
        ("an unknown plugin configured", "pluginConfig[0] has no effect: unknown plugin 'Elsewhere'"),
        ("arguments for a plugin with none", "pluginConfig[0] has no effect: NodePorts takes no arguments"),
    ],
)
def test_what_has_no_effect_gets_a_warning(load, case, warning):
    [given] = load(ACCEPTED[case]).warnings
    assert warning in given


def test_taking_kube_schedulers_name_gets_a_warning():
    [warning] = load_settings(scheduler_name="default-scheduler").warnings
    assert "both will claim its pods" in warning


def test_the_manuals_example_does_what_it_says(load):
    page = (Path(__file__).parents[3] / "docs/operating/configuration.md").read_text()
    [example] = re.findall(r"```yaml\n(.*?)```", page, re.DOTALL)
    settings = load(example)
    plain, packing = settings.profiles
    assert (plain.name, packing.name, settings.warnings) == ("moorage", "moorage-pack", [])
    assert set(plain.plugins) - set(packing.plugins) == {"NodeResourcesBalancedAllocation"}
    assert packing.plugins["NodeResourcesFit"].weight == 5
    assert packing.plugins["NodeResourcesFit"].arguments["scoring_strategy"].type == "MostAllocated"
