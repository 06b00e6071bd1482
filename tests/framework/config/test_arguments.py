from __future__ import annotations

from contextlib import nullcontext
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, Literal

import pytest

from moorage.framework.config import ConfigError, load_settings
from moorage.framework.plugin import Plugin
from moorage.model.selectors import LabelSelector
from moorage.testing import Harness

if TYPE_CHECKING:
    from decimal import Decimal


@dataclass
class Rack:
    rack_name: str
    air_flow: Literal["Front", "Back"] = "Front"


class Base(Plugin):
    max_celsius: int = 30


class Racks(Base):
    weight: int = 4
    unit: ClassVar[Decimal]
    _cache: Decimal
    known_racks: list[Rack] = []
    selector: LabelSelector | None = None


def arguments(plugin, args):
    config = {"profiles": [{"pluginConfig": [{"name": plugin.name, "args": args}]}]}
    return load_settings(config, plugins=[plugin]).profiles[0].plugins[plugin.name].arguments


def test_arguments_are_the_public_annotated_attributes_with_defaults_of_their_own():
    found = arguments(Racks, {"maxCelsius": None})
    assert found == {"max_celsius": 30, "known_racks": [], "selector": None}
    assert found["known_racks"] is not Racks.known_racks


def test_keys_are_in_camel_case_at_any_depth_but_the_users_own_are_left_alone():
    args = {"maxCelsius": 25, "knownRacks": [{"rackName": "r1"}], "selector": {"matchLabels": {"a_b": "c"}}}
    assert arguments(Racks, args) == {
        "max_celsius": 25,
        "known_racks": [Rack("r1")],
        "selector": LabelSelector(match_labels={"a_b": "c"}),
    }


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ([], "args: expected a mapping, got a list"),
        ({"max_celsius": 1}, "args: unknown Racks argument 'max_celsius'; did you mean 'maxCelsius'?"),
        ({"maxCelsius": "hot"}, "args.maxCelsius: expected an integer, got text"),
        ({"knownRacks": [{}]}, "args.knownRacks[0]: rackName is required"),
        ({"knownRacks": [{"rackName": 1}]}, "args.knownRacks[0].rackName: expected text, got an integer"),
        ({"knownRacks": [{"rackName": "a", "airFlow": "back"}]}, "value 'back'; did you mean 'Back'?"),
        (
            {"selector": {"matchExpressions": [{"key": "a", "operator": "In", "value": ["b"]}]}},
            "args.selector.matchExpressions[0]: unknown field 'value'; did you mean 'values'?",
        ),
    ],
)
def test_a_wrong_argument_is_named(args, message):
    with pytest.raises(ConfigError) as refusal:
        arguments(Racks, args)
    assert str(refusal.value).startswith("configuration: profiles[0].pluginConfig[0].args")
    assert str(refusal.value).endswith(message)


def test_an_argument_with_no_default_is_required():
    class Inventory(Plugin):
        base_url: str

    assert arguments(Inventory, {"baseUrl": "x"}) == {"base_url": "x"}
    with pytest.raises(ConfigError, match="Inventory needs the argument 'baseUrl'"):
        load_settings(plugins=[Inventory])


def test_an_argument_whose_type_does_not_exist_is_named():
    class Prices(Plugin):
        limit: Decimal

    with pytest.raises(ConfigError, match="plugin Prices: the type of its argument 'limit'"):
        load_settings(plugins=[Prices])


@pytest.mark.parametrize(("given", "good"), [("0", 1), ("1m30s", 1), ("banana", 0), ("-1s", 0), ("10", 0)])
def test_filter_timeout_is_checked_as_kube_scheduler_checks_it(given, good):
    config = {
        "profiles": [{"pluginConfig": [{"name": "DynamicResources", "args": {"filterTimeout": given}}]}]
    }
    with nullcontext() if good else pytest.raises(ConfigError, match="filterTimeout must be a duration"):
        Harness(config=config)
