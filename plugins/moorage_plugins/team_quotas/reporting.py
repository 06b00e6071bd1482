"""Each team's use, borrowing and waiting, in its quota's status and in the metrics."""

import asyncio
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache
from typing import TYPE_CHECKING, Any

from moorage import Api, ApiError, Pod, quantity_of
from moorage_plugins.team_quotas.teams import Team, TeamQuota
from moorage_plugins.team_quotas.usage import Usage

if TYPE_CHECKING:
    from prometheus_client import Gauge

SECONDS = 2
MAX_RESOURCES = 32  # Pods may name any number.


def statuses(usage: Usage, waiting: Iterable[Pod]) -> Iterator[tuple[Team, dict[str, Any]]]:
    counts = Counter(each.name for team in filter(None, map(usage.team_of, waiting)) for each in team.path)
    for team in usage.teams.values():
        used, borrowed = _texts(_shown(team)), _texts(_borrowed(team))
        status = {"valid": not team.problem, "problem": team.problem, "waiting": counts[team.name]}
        named = {name: used[name] for name in (*team.guaranteed, *team.limit)} or used
        lines = {
            "usedText": _line(named),
            "borrowedText": _line({name: borrowed[name] for name in named if name in borrowed}),
        }
        yield team, status | {"used": used, "borrowed": borrowed} | lines


async def keep_reporting(
    usage: Usage, waiting: Mapping[str, Pod], api: Api, log_error: Callable[[str], None]
) -> None:
    while True:
        found = list(statuses(usage, waiting.values()))
        _publish(found)
        failures = [await _write(usage, api, team.name, status) for team, status in found]
        for failure in [each for each in failures if each][:1]:
            log_error(failure)
            await asyncio.sleep(15 * SECONDS)
        await asyncio.sleep(SECONDS + len(waiting) / 2000)


async def _write(usage: Usage, api: Api, name: str, status: dict[str, Any]) -> str:
    quota = usage.cluster.get(TeamQuota, name)
    if quota is None or quota.status == status:
        return ""
    # A merge patch keeps the entries that it does not name.
    patch = status | {
        key: dict.fromkeys(quota.status.get(key, ())) | status[key] for key in ("used", "borrowed")
    }
    try:
        await api.patch(TeamQuota, name, {"status": patch}, subresource="status")
    except ApiError as error:
        return "" if error.status == 404 else f"the status of TeamQuota {name} cannot be written: {error}"
    return ""


def _shown(team: Team) -> dict[str, int]:
    names = [*team.guaranteed, *team.limit, *sorted(team.used)[:MAX_RESOURCES]]
    return {name: team.used[name] for name in names}


def _borrowed(team: Team) -> dict[str, int]:
    """With no guarantee at all, everything that it uses."""
    return (
        team.borrowed
        if team.guaranteed
        else {name: amount for name in _shown(team) if (amount := team.staying(name))}
    )


def _texts(amounts: Mapping[str, int]) -> dict[str, str]:
    return {name: quantity_of(amount, name) for name, amount in amounts.items()}


def _line(texts: Mapping[str, str]) -> str:
    return ", ".join(f"{name}={text}" for name, text in texts.items())


def _publish(found: list[tuple[Team, dict[str, Any]]]) -> None:
    gauges = _gauges()
    for gauge in gauges.values():
        gauge.clear()
    for team, status in found:
        gauges["waiting"].labels(team.name).set(status["waiting"])
        borrowed = dict.fromkeys(team.guaranteed, 0) | _borrowed(team)
        for kind, amounts in (
            ("used", _shown(team)),
            ("borrowed", borrowed),
            ("guaranteed", team.guaranteed),
        ):
            for name, amount in amounts.items():
                gauges[kind].labels(team.name, name).set(amount / 1000 if name == "cpu" else amount)


@cache
def _gauges() -> dict[str, "Gauge"]:
    from prometheus_client import Gauge  # Only the daemon needs it, and it takes a while to import.

    return {
        "used": Gauge("moorage_team_used", "What a team's pods request.", ["team", "resource"]),
        "borrowed": Gauge("moorage_team_borrowed", "The part above its guarantee.", ["team", "resource"]),
        "guaranteed": Gauge("moorage_team_guaranteed", "Its guarantee.", ["team", "resource"]),
        "waiting": Gauge("moorage_team_waiting_pods", "Its pods that have no node.", ["team"]),
    }
