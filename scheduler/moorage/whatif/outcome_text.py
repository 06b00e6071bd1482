"""An outcome for people: the answer first, and a screen or two however many pods there are."""

from collections import Counter
from collections.abc import Iterator

from moorage.whatif.outcome import DomainLoss, GroupLoss, Outcome, Placement, QuorumLoss, Spread
from moorage.whatif.wording import counted, paragraphs, some

MAX_LINES = 10
MAX_DOMAINS = 12
MAX_PODS = 20  # Up to this many are shown one by one.


def as_text(outcome: Outcome) -> str:
    sections = [
        verdict(outcome),
        _capped("Groups at risk:", groups_at_risk(outcome)),
        *(_capped(f"{title}:", lines) for title, lines in troubles(outcome)),
        _capped("Pending:", [f"{who(pods)}: {pods[0].message}" for pods in outcome.pending_by_cause()]),
        _capped("Evicted:", evictions(outcome)),
        _capped("Placed:", _placed([each for each in outcome.pods if each.node]), MAX_PODS),
        _capped("Spread:", [": ".join(spread_row(each)) for each in outcome.spreads]),
        (f"Note: {note}" for note in outcome.notes),
    ]
    return paragraphs(sections)


def verdict(outcome: Outcome) -> Iterator[str]:
    total, pending = len(outcome.pods), len(outcome.pending)
    if loss := outcome.loss:
        lost = sum(each.loses_quorum for each in loss.groups)
        quorum = (
            f"{counted(lost, 'group')} would lose quorum"
            if lost
            else "No group that asks for quorum loses it"
        )
        displaced = counted(len(loss.displaced), "pod")
        yield f"Losing {counted(len(loss.nodes), 'node')} ({some(loss.nodes)}) displaces {displaced}. {quorum}."
    if drain := outcome.drain:
        blocked = f", and is blocked by {len(drain.blocked):,}" if drain.blocked else ""
        nodes = f"{counted(len(drain.nodes), 'node')} ({some(drain.nodes)})"
        yield f"Draining {nodes} evicts {counted(len(drain.evicted), 'pod')}{blocked}."
    if outcome.losses:
        harmful = sum(bool(each.pending or each.quorums_lost) for each in outcome.losses)
        yield f"Of {counted(len(outcome.losses), 'domain')}, {harmful:,} cannot be lost safely."
    if outcome.added_nodes is not None:
        yield f"It takes {counted(outcome.added_nodes, 'more node')} to place everything."
    elif outcome.added_nodes_reason:
        yield f"No number of such nodes would do: {outcome.added_nodes_reason}"
    if room := outcome.headroom:
        more = counted(room.replicas, "more replica")
        yield f"{room.workload} has room for {more if room.stopped_by else f'at least {more}'}."
        if room.stopped_by:
            yield f"What stops the next: {room.stopped_by}"
    if total:
        evicting = f", evicting {len(outcome.evictions):,}" if outcome.evictions else ""
        rest = f"; {pending:,} would stay Pending" if pending else ""
        yield f"Placed {total - pending:,} of {counted(total, 'pod')}{evicting}{rest}."
    elif not (loss or room or drain or outcome.losses):
        yield "No pod needs a node."
    if not (outcome.safe or pending):
        yield "It is not safe."


def troubles(outcome: Outcome) -> list[tuple[str, list[str]]]:
    """Titles with their lines, for all that is unsafe besides Pending pods and a loss's groups."""
    loss, drain = outcome.loss, outcome.drain
    told = {(each.namespace, each.group) for each in loss.groups if each.loses_quorum} if loss else set()
    return [
        (
            "Quorum lost",
            [_quorum(each) for each in outcome.quorums_lost if (each.namespace, each.group) not in told],
        ),
        ("Unsafe to lose", [_domain(each) for each in outcome.losses if each.pending or each.quorums_lost]),
        ("Stalled", [f"{each.namespace}/{each.workload}: {each.message}" for each in outcome.stalled]),
        ("Blocked", [f"{each.pod} by {each.by}" for each in drain.blocked] if drain else []),
        ("Lost for good, since nothing would recreate them", loss.lost if loss else []),
        (
            "Rules ignored",
            [f"{each.namespace}/{each.group}: {each.message}" for each in outcome.rules_ignored],
        ),
        (
            "Not simulated",
            [
                f"{each.kind} makes pods. To accept that: --ignore {each.kind.split()[-1]}"
                for each in outcome.passed_over
                if each.unsafe
            ],
        ),
    ]


def _quorum(lost: QuorumLoss) -> str:
    return f"{lost.namespace}/{lost.group} falls to {lost.ready} Ready of {lost.size}"


def _domain(loss: DomainLoss) -> str:
    pending = [f"{each.namespace}/{each.name}" for each in loss.pending]
    harms = [*map(_quorum, loss.quorums_lost[:3]), *[f"{some(pending)} would stay Pending"] * bool(pending)]
    return f"{loss.domain}: {'; '.join(harms)}"


def groups_at_risk(outcome: Outcome) -> list[str]:
    groups = outcome.loss.groups if outcome.loss else []
    return [
        f"{each.namespace}/{each.group} {harm}: {each.survivors} of {each.size} survive, "
        f"and {each.recovered} have a node afterwards"
        for each in groups
        if (harm := _harm(each))
    ]


def evictions(outcome: Outcome) -> list[str]:
    return [f"{each.pod} from {each.node}, for {each.preemptor}" for each in outcome.evictions]


def who(pods: list[Placement]) -> str:
    """Pods that are shown as one."""
    first = pods[0]
    before = " (Pending before the change)" if first.pending_before and first.node is None else ""
    if len(pods) == 1 or first.group.startswith("Pod "):
        return f"{first.namespace}/{some([each.name for each in pods], 2)}{before}"
    return f"{len(pods):,} pods of {first.namespace}/{first.group}{before}"


def spread_row(spread: Spread) -> list[str]:
    """Which group by which labels, and the counts."""
    counts = spread.counts
    if len(counts) > MAX_DOMAINS:
        used = [count for count in counts.values() if count] or [0]
        figures = f"{counted(len(used) * any(used), 'domain')} with {min(used)} to {max(used)} each"
    else:
        figures = ", ".join(f"{domain} {count}" for domain, count in counts.items()) or "none has a node"
    return [f"{spread.namespace}/{spread.group} by {', '.join(spread.keys)}", figures]


def _harm(group: GroupLoss) -> str:
    if group.loses_quorum:
        return "loses quorum"
    if group.group.startswith("Pod "):
        return ""
    if not group.survivors:
        return "loses every member"
    # It may vote without saying so.
    return (
        "loses its majority"
        if group.group.startswith("StatefulSet ") and group.survivors <= group.size // 2
        else ""
    )


def _placed(pods: list[Placement]) -> list[str]:
    if len(pods) <= MAX_PODS:
        width = max((len(each.namespace + each.name) + 1 for each in pods), default=0)
        return [f"{f'{each.namespace}/{each.name}':{width}}  {each.node}" for each in pods]
    sets: dict[tuple[str, str], list[Placement]] = {}
    for each in pods:
        sets.setdefault((each.namespace, "" if each.group.startswith("Pod ") else each.group), []).append(
            each
        )
    lines = []
    for members in sorted(sets.values(), key=len, reverse=True):
        nodes = Counter(each.node or "" for each in members)
        spread = f"{counted(len(nodes), 'node')}, at most {max(nodes.values())} on one"
        lines.append(f"{who(members)} on {spread if len(nodes) > 1 else members[0].node}")
    return lines


def _capped(title: str, lines: list[str], most: int = MAX_LINES) -> Iterator[str]:
    if lines:
        yield title
    yield from (f"  {line}" for line in lines[:most])
    if len(lines) > most:
        yield f"  and {len(lines) - most:,} more, which -o json lists"
