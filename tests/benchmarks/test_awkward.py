import pytest

from benchmarks.awkward import in_engine
from benchmarks.awkward.case import Setting
from benchmarks.awkward.costly import COSTLY

SMALL = Setting(scale=0.002, nodes=2_000)


@pytest.fixture(autouse=True)
def other_tests_keep_their_garbage_collector(monkeypatch):
    monkeypatch.setattr(in_engine.memory, "tune", lambda *_: None)


@pytest.mark.parametrize("name", COSTLY)
def test_each_case_leaves_room_for_the_plain_pod_and_a_call_past_the_limit_is_a_miss(monkeypatch, name):
    monkeypatch.setattr(in_engine, "STEP_LIMIT", 0)
    assert in_engine.run(name, SMALL).misses == ["a call took over 0 s"]


@pytest.mark.parametrize("name", in_engine.RATIOS)
def test_a_ratio_past_the_limit_is_a_miss(monkeypatch, name):
    monkeypatch.setattr(in_engine, "RATIO_LIMIT", 0)
    assert in_engine.run(name, SMALL).misses == ["it costs over 0 times as much"]
