"""Names that would leave a rule as it was, or two daemons on one Lease."""

import pytest

from moorage.framework.config import ConfigError, load_settings


def disabling(name):
    return {"profiles": [{"plugins": {"multiPoint": {"disabled": [{"name": name}]}}}]}


def configuring(name):
    return {"profiles": [{"pluginConfig": [{"name": name, "args": {}}]}]}


@pytest.mark.parametrize("config", [disabling, configuring])
@pytest.mark.parametrize(
    ("typed", "meant"),
    [("DefaultPremption", "DefaultPreemption"), ("NodeAfinity", "NodeAffinity"), ("gang", "Gang")],
)
def test_a_near_miss_of_a_plugins_name_is_an_error_that_names_the_right_one(config, typed, meant):
    with pytest.raises(ConfigError, match=f"unknown plugin '{typed}'; did you mean '{meant}'"):
        load_settings(config(typed))


@pytest.mark.parametrize(
    "name", ["EBSLimits", "NodeResourcesAllocatable", "SelectorSpread", "NodeLabel", "PodState"]
)
def test_another_schedulers_plugin_is_passed_over(name):
    assert "has no effect" in load_settings(disabling(name)).warnings[0]


@pytest.mark.parametrize(
    ("config", "flags", "lease"),
    [
        ({}, {}, "moorage"),
        ({}, {"scheduler_name": "a"}, "a"),
        ({"profiles": [{"schedulerName": "c"}, {"schedulerName": "b"}]}, {}, "b"),
        ({"profiles": [{"schedulerName": "a"}, {"schedulerName": "moorage"}]}, {}, "moorage"),
        ({}, {"scheduler_name": "a", "lease_name": "given"}, "given"),
        ({"leaderElection": {"resourceName": "set"}}, {"scheduler_name": "a", "lease_name": "given"}, "set"),
    ],
)
def test_the_lease_is_named_after_the_scheduler_unless_it_is_configured(config, flags, lease):
    assert load_settings(config, **flags).leader_election.resource_name == lease
