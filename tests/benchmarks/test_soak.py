"""The soak's verdict can go either way."""

from benchmarks.soak.growth import faults, read_sample, unexercised


def run(mib=lambda step: 90, bound=lambda step: step, label=lambda step: 'kind="Pod"'):
    pages = (
        f"process_resident_memory_bytes {mib(step) * 2**20}\n"
        f'scheduler_schedule_attempts_total{{result="scheduled"}} {bound(step)}\n'
        f"other{{{label(step)}}} 1\n"
        for step in range(40)
    )
    return list(faults([read_sample(page) for page in pages]))


def test_growth_during_the_warm_up_and_a_late_status_code_pass():
    assert run(mib=lambda step: 80 + min(step, 15), label=lambda step: f'code="{400 + step // 30}"') == []


def test_a_slow_leak_an_unbounded_label_and_a_stall_each_fail():
    assert run(mib=lambda step: 90 + step / 5) == ["memory grew from 93.7 to 97.3 MiB"]
    assert run(label=lambda step: f'node="n{step}"') == ["1 new metric series, such as other{'node': 'n39'}"]
    assert run(bound=lambda step: min(step, 25)) == ["no pod was bound towards the end"]


def test_teams_may_come_and_go_but_not_pile_up():
    assert run(label=lambda step: f'team="t{step}"') == []
    piled = read_sample("".join(f'moorage_team_used{{team="t{each}"}} 1\n' for each in range(21)))
    assert "21 teams had metric series at once" in faults([piled] * 40)


def test_an_overfill_and_a_feature_that_never_ran_each_fail():
    last = read_sample("moorage_node_overfills_total 2\nmoorage_gang_wait_seconds_count 1\n")
    assert "room was booked twice for 2 pods" in faults([last] * 40)
    assert list(unexercised(last)) == [
        f"the run had no {each}" for each in ("move", "binding review", "team")
    ]
