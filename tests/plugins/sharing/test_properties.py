"""What must hold for any jobs. Each seed gives the same run."""

import random
import re
from datetime import UTC, datetime

import pytest

from tests.plugins.sharing.test_team_quotas import quota
from tests.plugins.sharing.world import TICK, World

SHAPES = [(1, 1), (1, 1), (2, 1), (4, 1), (1, 2), (2, 2), (1, 3)]  # GPUs for each pod, and pods.
seeded = pytest.mark.parametrize("seed", range(2))
either_way = pytest.mark.parametrize("devices", [False, True], ids=["resources", "claims"])


def tick(world, rng):
    if rng.random() < 0.1:
        world.restart()
    world.tick()


@seeded
@either_way
def test_no_limit_is_passed(seed, devices):
    rng = random.Random(seed)
    limits = {
        "org": rng.randint(5, 8),
        "a": rng.randint(3, 6),
        "b": rng.randint(3, 6),
        "c": rng.randint(2, 6),
    }
    teams = [quota(each, 2, limits[each], parent="org") for each in "ab"]
    world = World(quota("org", 4, limits["org"]), *teams, quota("c", 2, limits["c"]), devices=devices)
    reached = False
    for _ in range(30):
        team, seconds = rng.choice(["a", "b", "c", "free"]), TICK * rng.randint(3, 15)
        world.submit(team, *rng.choice(SHAPES), seconds, priority=rng.randint(0, 2))
        tick(world, rng)
        use = world.use()
        use["org"] = use["a"] + use["b"]
        assert {name: use[name] for name in limits if use[name] > limits[name]} == {}
        reached |= any(use[name] >= limits[name] - 1 for name in limits)
    assert reached


@seeded
@either_way
def test_use_settles_at_the_weights(seed, devices):
    rng = random.Random(seed)
    world, seen = World(quota("a", weight=2), quota("b"), devices=devices), []
    for step in range(30):
        for team in "b" if step < 2 else "ab":
            while len(world.waiting(team)) < 6:
                pods, seconds = rng.choice([1, 1, 2]), TICK * rng.randint(2, 6)
                world.submit(team, 1, pods, seconds, priority=5 * (team == "b"))
        tick(world, rng)
        seen.append(world.use())
    a, b = (sum(each[team] for each in seen[10:]) for team in "ab")
    assert (a / (a + b), world.evicted) == (pytest.approx(2 / 3, abs=0.05), [])


@seeded
@either_way
def test_a_team_gets_its_guarantee_back_and_then_nobody_is_evicted(seed, devices):
    rng = random.Random(seed)
    world = World(quota("a", 6), quota("b", 3), quota("c", 3), devices=devices)
    for _ in range(16):
        world.submit(rng.choice("bc"), 1, rng.choice([1, 1, 2]), priority=rng.choice([0, 9]))
    world.settle()
    assert world.use().total() >= 11
    for pods in rng.choice([[6], [3, 3], [1, 2, 3], [1] * 6]):
        world.submit("a", 1, pods)
    for _ in range(3):
        tick(world, rng)
    world.settle()
    use, evicted = world.use(), list(world.evicted)
    assert use["a"] == 6
    assert min(use["b"], use["c"]) >= 2  # A gang of two cannot be split.
    assert len(evicted) == len(set(evicted))
    world.restart()
    world.settle()
    assert (world.evicted, world.use()) == (evicted, use)


@seeded
@either_way
def test_any_cluster_settles(seed, devices):
    rng = random.Random(seed)
    teams = [quota(each, rng.choice([None, 1, 2, 3]), parent="org") for each in "ab"]
    world = World(quota("org", 6, rng.choice([None, 8])), *teams, quota("c", 4), quota("d"), devices=devices)
    for _ in range(14):
        world.submit(rng.choice("abcd"), *rng.choice(SHAPES), priority=rng.randint(0, 2))
        tick(world, rng)
    world.settle()
    evicted = list(world.evicted)
    world.restart()
    world.settle()
    assert world.evicted == evicted


def stream(world, rng, limited):
    """Keeps small jobs waiting, of which some would end soon and some late."""
    while len(world.waiting("small")) < 3:
        seconds = TICK * rng.randint(1, 12)
        limit = {"activeDeadlineSeconds": seconds + TICK * rng.randint(0, 2)} if limited else {}
        world.submit("small", 1, rng.choice([1, 1, 2]), seconds, **limit)
    tick(world, rng)


def crowded(rng, devices, limited):
    teams = rng.choice([[], [quota("small"), quota("large")]])
    world = World(*teams, devices=devices, reserve_after=3 * TICK)
    for _ in range(6):
        stream(world, rng, limited)
    return world, world.submit("large", 4, rng.choice([1, 2, 3]))


@seeded
@either_way
def test_backfill_does_not_delay_a_job_past_its_expected_start(seed, devices):
    rng = random.Random(seed)
    (world, large), promises = crowded(rng, devices, limited=True), []
    for _ in range(50):
        stream(world, rng, limited=True)
        if large.started:
            break
        promises += re.findall(r"start by (.*?) UTC", world.h.message(f"large/{large.name}-1-0"))
    assert large.started
    assert promises
    assert large.started <= datetime.fromisoformat(min(promises)).replace(tzinfo=UTC).timestamp()


@seeded
@either_way
def test_a_large_job_starts_under_an_endless_stream_of_small_ones(seed, devices):
    rng = random.Random(seed)
    world, large = crowded(rng, devices, limited=False)
    for _ in range(50):
        if large.started is None:
            stream(world, rng, limited=False)
    assert (large.started is not None, world.evicted) == (True, [])
