"""An explanation for people: the answer first, and one screen however large the cluster is."""

from collections import defaultdict
from collections.abc import Iterator

from moorage.whatif.explain.explanation import Explanation, NodeAnswer
from moorage.whatif.wording import amount, paragraphs, some

MAX_REASONS = 8
MAX_NODES = 5
MAX_MISSES = 3
MAX_DETAILS = 3
MAX_QUOTED = 1000


def as_text(answer: Explanation) -> str:
    refused = [node for node in answer.nodes if not node.feasible]
    sections = [
        _last_word(answer),
        _verdict(answer),
        _conflict(answer),
        _best_nodes(answer),
        _reasons(refused, len(answer.nodes)),
        _nearest_misses(refused) if len(refused) == len(answer.nodes) else (),
        _preemption(answer),
        (f"Note: {note}" for note in answer.notes),
    ]
    return paragraphs(sections)


def _last_word(answer: Explanation) -> Iterator[str]:
    if (said := answer.last_word) is None:
        return
    yield f"Its scheduler last said: {said.message[:MAX_QUOTED]}"
    if said.differs:
        yield f"The answer below differs. {said.differs}"


def _conflict(answer: Explanation) -> Iterator[str]:
    if answer.conflict:
        yield "Conflict: some nodes pass each of these, and none passes both."
        yield from (f"  {each[:300]}" for each in answer.conflict)


def _verdict(answer: Explanation) -> Iterator[str]:
    others = [name for name in answer.tied if name != answer.node]
    tie = f", or as well on {some(others)}: they tie, and the rotation decides" if others else ""
    fitting = sum(node.feasible for node in answer.nodes)
    if answer.bound_to:
        yield f"{answer.pod} is on {answer.bound_to}."
        yield (
            f"Recorded then: {answer.recorded_decision}"
            if answer.recorded_decision
            else "No decision was recorded."
        )
        if answer.bound_to in answer.tied:
            today = (
                f"could land there again: {len(answer.tied):,} nodes tie"
                if others
                else "would land there again"
            )
        else:
            today = f"would land on {answer.node}{tie}" if answer.node else "would stay Pending"
        yield f"Placed anew today, it {today}."
        for node in answer.nodes:
            if node.name == answer.bound_to and not node.feasible:
                yield f"It no longer fits where it is. {_miss(node)}."
    elif answer.last_word and (since := answer.last_word.since):
        yield f"{answer.pod} is Pending until that wait ends. It fits {fitting:,} of {len(answer.nodes):,} nodes."
        yield f"It has waited since {since:%Y-%m-%d %H:%M:%S} UTC."
    elif answer.node and (company := answer.together):
        nodes = sorted({node for node in company.nodes.values() if node})
        whole = f"the {len(company.nodes):,} pods of {company.name}"
        yield f"{answer.pod} would land on {answer.node}, with {whole} on {some(nodes)}."
    elif answer.together:
        yield f"{answer.pod} is Pending: {answer.message.partition(' are available: ')[2] or answer.message}"
    elif answer.node:
        yield f"{answer.pod} fits {fitting:,} of {len(answer.nodes):,} nodes, and would land on {answer.node}{tie}."
    elif fitting or not answer.message.startswith("0/"):
        yield f"{answer.pod} is Pending: {answer.message}"
    else:
        yield f"{answer.pod} is Pending: none of {len(answer.nodes):,} nodes fits."


def _best_nodes(answer: Explanation) -> Iterator[str]:
    feasible = [node for node in answer.nodes if node.feasible]
    shown = feasible[:MAX_NODES] + [node for node in feasible[MAX_NODES:] if node.name == answer.bound_to]
    if not shown:
        return
    yield f"Best of {len(feasible):,} that fit (rules rank first, in the order shown, and then higher scores win):"
    width = max(len(node.name) for node in shown)
    scored = [node for node in shown if node.total is not None]
    # What is the same on every node decides nothing.
    telling = [name for name in shown[0].scores if len({node.scores.get(name) for node in scored}) > 1]
    for node in shown:
        parts = [", ".join(node.rank_words), "not scored" if node.total is None else f"score {node.total:g}"]
        details = ", ".join(f"{name} {node.scores[name]:g}" for name in telling if name in node.scores)
        yield f"  {node.name:{width}}  {'  '.join(filter(None, parts))}{details and f' ({details})'}"


def _reasons(refused: list[NodeAnswer], total: int) -> Iterator[str]:
    # Several plugins may give one reason, such as a claim that is missing.
    plugins: dict[str, dict[str, None]] = defaultdict(dict)
    names: dict[str, dict[str, None]] = defaultdict(dict)
    details: dict[str, dict[str, list[str]]] = defaultdict(dict)
    for node in refused:
        for each in node.reasons:
            for thing in each.details:
                details[each.reason].setdefault(thing, []).append(node.name)
            plugins[each.reason][each.plugin] = names[each.reason][node.name] = None
    if names:
        yield f"Refused by {len(refused):,} of {total:,} (a node may have several reasons):"
    ordered = sorted(names.items(), key=lambda each: -len(each[1]))
    for reason, nodes in ordered[:MAX_REASONS]:
        count = f"{len(nodes):>{len(f'{total:,}')},}"
        yield f"  {count}  {reason[:300]} [{', '.join(plugins[reason])}]: {some(list(nodes), 2)}"
        things, indent = (
            sorted(details[reason].items(), key=lambda each: -len(each[1])),
            " " * (len(count) + 6),
        )
        for thing, where in things[:MAX_DETAILS]:
            yield f"{indent}{thing[:300]}{'' if len(where) == len(nodes) else f': {some(where, 2)}'}"
        if len(things) > MAX_DETAILS:
            yield f"{indent}and {len(things) - MAX_DETAILS:,} more"
    if len(ordered) > MAX_REASONS:
        yield f"  and {len(ordered) - MAX_REASONS:,} more reasons, which -o json lists"


def _nearest_misses(refused: list[NodeAnswer]) -> Iterator[str]:
    shown = refused[:MAX_MISSES]
    if not any(node.lacks for node in shown):
        return  # Without figures they would only repeat the reasons.
    if all(node.lacks for node in shown):  # A node that has the room may need only a toleration.
        shown += [node for node in refused if not node.lacks][:1]
    yield "Nearest misses:"
    yield from (f"  {_miss(node)}" for node in shown)


def _miss(node: NodeAnswer) -> str:
    others = [reason[:100] for reason in dict.fromkeys(node.other_reasons)]
    lacks = " and ".join(amount(*each) for each in node.lacks.items())
    if not others:
        return f"{node.name} lacks only {lacks}"
    return f"{node.name}: {'; '.join([*others[:3], *([f'lacks {lacks}'] if lacks else [])])}"


def _preemption(answer: Explanation) -> Iterator[str]:
    if plan := answer.preemption:
        evicting = (
            f"by evicting {some(plan.victims, 4)}"
            if plan.victims
            else "once pods that are terminating there are gone"
        )
        where = f"for {answer.together.name}" if answer.together else f"on {plan.node}"
        yield f"Preemption would make room {where} {evicting}."
    elif "preemption: not eligible due to preemptionPolicy" in answer.message:
        yield "It evicts nobody, since its preemptionPolicy is Never."
    elif "preemption: " in answer.message:
        yield f"Preemption would not help: {answer.message.rpartition(' nodes are available: ')[2]}"
