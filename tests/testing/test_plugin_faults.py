import sys
import textwrap

import pytest

from moorage.framework.config import ConfigError, load_settings
from moorage.framework.plugin_faults import faults_of


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))

    def load(body):
        head = "import functools\nfrom moorage import Plugin\nclass Mine(Plugin):\n"
        (tmp_path / "mine.py").write_text(head + textwrap.indent(body, "    "))
        return load_settings(plugin_files=[tmp_path / "mine.py"])

    return load


@pytest.mark.parametrize(
    ("body", "advice"),
    [
        ("def fliter(self, pod, node): ...", "fliter is no hook, and nothing calls it: write `def filter("),
        ("def Filter(self, pod, node): ...", "`def filter(self, pod, node)`"),
        ("def preFilter(self, pod): ...", "`def pre_filter(self, pod)`"),
        ("def PreBind(self, pod, node): ...", "`async def pre_bind(self, pod, node, api)`"),
        ("def un_reserve(self, pod, node): ...", "`def unreserve("),
        ("def normalise_scores(self, pod, scores): ...", "`def normalize_score("),
        ("def score_node(self, pod, nodes): ...", "`def score_nodes("),
        ("async def bnid(self, pod, node, api): ...", "`async def bind("),
        ("def EventsToRegister(self): ...", "`def events(self)`"),
        ("def Less(self, a, b): ...", "`def queue_sort(self, pod)`"),
        ("def filter(self, node): ...", "filter takes (self, node): write `def filter(self, pod, node)`"),
        ("def filter(pod, node): ...", "filter takes (pod, node): write"),
        ("def filter(self, node, pod): ...", "filter takes (self, node, pod): write"),
        ("def score(self, state, pod, node): ...", "`def score(self, pod, node)`"),
        ("def score(self, pod, nodes): ...", "or `def score_nodes(self, pod, nodes)` for all at once"),
        ("async def filter(self, pod, node): ...", "filter must not be async: write `def filter("),
        ("async def events(self): yield", "events must not be async"),
        ("def pre_bind(self, pod, node, api): ...", "pre_bind must be async: write `async def pre_bind("),
        ("def run(self, api): ...", "run must be async"),
        ("def requirement(self, pod): ...", "`@classmethod def requirement(cls, pod)`"),
        ("score = 5", "score has the name of a hook, but is no method"),
        ("start: int", "start has the name of a hook"),
        ("def __init__(self, args, handle): ...", "but takes args, handle: write `def __init__(self)`"),
        ("def __init__(self, limit=3): ...", "annotated class attributes"),
        ("async def __init__(self): ...", "__init__ must not be async"),
        ("weight = -1", "weight must be a whole number of 1 or more, not -1"),
        ("weight = 0", "weight must be a whole number of 1 or more, not 0"),
        ("weight = '2'", "weight must be a whole number of 1 or more, not '2'"),
    ],
)
def test_a_mistake_stops_the_start_and_says_how_to_mend_it(load, body, advice):
    with pytest.raises(ConfigError, match=r"mine\.py: Mine\.") as error:
        load(body)
    assert advice in str(error.value)


@pytest.mark.parametrize(
    "body",
    [
        "def is_cool(self, pod, old, new): ...\ndef find(self): ...\ndef constraint(self, pod): ...",
        "def scores(self): ...\ndef score(self, pod, node): return [self.scores() for _ in 'a'][0]",
        "def permits(self): ...\n@property\ndef open(self): return self.permits()",
        "@property\ndef reserved(self): ...",
        "def _fliter(self): ...",
        "def filters(self, pod, node): ...\nfilter = filters",
        "preferred: int = 1",
        "def filter(self, _pod, n, extra=1): ...",
        "def filter(self, *args): ...",
        "@staticmethod\ndef filter(pod, node): ...",
        "@classmethod\ndef requirement(cls, pod): ...",
        "@functools.cache\ndef score(self, pod, node): ...",
        "def __init__(self, *args, **kwargs): ...",
    ],
)
def test_ordinary_python_is_accepted(load, body):
    assert "Mine" in load(body).installed


def test_all_mistakes_are_told_at_once(load):
    with pytest.raises(ConfigError) as error:
        load("def fliter(self, pod, node): ...\nasync def score(self, pod, node): ...")
    assert len(str(error.value).splitlines()) == 2


def test_an_inherited_mistake_is_found(load):
    class Mixin:
        def preScore(self, pod): ...

    class Heir(Mixin, load("pass").installed["Mine"]): ...

    assert "Heir.preScore is no hook" in faults_of(Heir)[0]


def test_an_installed_plugin_with_a_mistake_stops_only_those_who_enable_it(tmp_path, monkeypatch):
    (tmp_path / "faulty.py").write_text(
        "import moorage\nclass Faulty(moorage.Plugin):\n def Score(self): ..."
    )
    (info := tmp_path / "faulty-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: faulty\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[moorage.plugins]\nFaulty = faulty:Faulty\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert "Faulty.Score is no hook" in load_settings().warnings[0]
    with pytest.raises(ConfigError, match=r"Faulty\.Score is no hook"):
        load_settings({"profiles": [{"plugins": {"multiPoint": {"enabled": [{"name": "Faulty"}]}}}]})
