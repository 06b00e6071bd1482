from benchmarks import packing
from benchmarks.alibaba import Machine, Task

MACHINES = [Machine(32_000, 65_536, 4)] * 6
TASKS = [Task(2_000, 1_024, 1, 500)] * 6 + [Task(4_000, 1_024, 4, 1_000), Task(1_000, 512, 0, 0)]


def test_copies_are_appended_until_the_demand_is_reached():
    order = packing.arrivals(TASKS, 24_000, seed=1)
    asked = [each.gpus * each.gpu_milli for each in order]
    assert sorted(order[: len(TASKS)]) == sorted(TASKS)
    assert sum(asked[:-1]) < 1.3 * 24_000 <= sum(asked)


def test_dropped_pods_do_not_count():
    thirds = [Task(1_000, 512, 1, 300)]
    for config in packing.PROFILES.values():
        assert packing.run(MACHINES, thirds, config, seed=0).percent_allocated == 90


def test_packing_allocates_more_than_the_default_profile():
    spread, packed = (packing.run(MACHINES, TASKS, each, seed=0) for each in packing.PROFILES.values())
    assert packed.percent_allocated > spread.percent_allocated
