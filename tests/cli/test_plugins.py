import json
import sys

import pytest
from typer.testing import CliRunner

from moorage.cli import app

MINE = '''
from moorage import Plugin

class Mine(Plugin):
    """Does my thing."""
    max_celsius: int = 30
    def filter(self, pod, node): ...
    def score(self, pod, node): ...
'''
CONFIG = """
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles:
  - schedulerName: "a\\e[31m"
    plugins:
      multiPoint: {disabled: [{name: ImageLocality}]}
      filter: {disabled: [{name: Mine}]}
      score: {enabled: [{name: Mine, weight: 7}]}
    pluginConfig: [{name: Mine, args: {maxCelsius: 25}}]
"""


@pytest.fixture
def plugins(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(MINE)
    (tmp_path / "config.yaml").write_text(CONFIG)
    flags = ["plugins", "--plugin", "mine.py", "--config", "config.yaml"]
    return lambda *more: CliRunner().invoke(app, [*flags, *more])


def test_json_says_what_is_installed_and_how_each_profile_has_it(plugins, tmp_path):
    listed = {each["name"]: each for each in json.loads(plugins("-o", "json").stdout)["plugins"]}
    assert listed["Mine"] == {
        "name": "Mine",
        "summary": "Does my thing.",
        "source": str(tmp_path.resolve() / "mine.py"),
        "enabled": True,
        "hooks": ["filter", "score"],
        "arguments": [{"name": "maxCelsius", "type": "int", "required": False, "default": 30}],
        "profiles": [
            {"name": "a\x1b[31m", "points": ["score"], "weight": 7, "arguments": {"maxCelsius": 25}}
        ],
    }
    assert not listed["ImageLocality"]["enabled"]
    assert listed["TaintToleration"]["profiles"][0]["weight"] == 3


def test_the_text_ends_with_ones_own_plugin_and_keeps_names_as_text(plugins):
    assert plugins().stdout.splitlines()[-3:] == [
        "  hooks:    filter, score",
        "  argument: maxCelsius: int, default 30",
        r"  enabled:  in profile a\x1b[31m, weight 7, off at filter, maxCelsius=25",
    ]


def test_a_faulty_plugin_exits_2(plugins, tmp_path):
    (tmp_path / "mine.py").write_text(MINE.replace("def filter", "async def filter"))
    result = plugins()
    assert result.exit_code == 2
    assert "mine.py: Mine.filter must not be async" in result.output
