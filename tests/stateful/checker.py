"""What must hold whatever happens. It judges the engine's commands by the manifests and by `rules.py`."""

import math
from collections import Counter
from dataclasses import dataclass, field
from itertools import combinations, permutations

from moorage.engine.commands import Bind, Evict
from tests.stateful import rules
from tests.stateful.rules import annotation, name_of, nominated, priority, terminating

SEAT_SECONDS = 30


@dataclass
class Debt:
    """Pods were evicted for this pod or gang, which must therefore be bound."""

    priority: int
    victims: list[str] = field(default_factory=list)
    placed: list[str] = field(default_factory=list)  # Since the last eviction.


@dataclass
class Seat:
    pod: dict
    node: str
    until: float
    certain: bool  # Otherwise it may have been replaced by a nomination, and only excuses a pod that waits.


def unit(pod):
    """What is placed as one."""
    return annotation(pod, "gang") or name_of(pod)


class Checker:
    def __init__(self, counts):
        self.counts = counts  # How often the run reached each situation of interest.
        self.debts = {}
        self.seats = {}
        self.homes = {}  # The node on which each stable member was last bound.

    # The engine's commands.

    def commands(self, view, commands, now):
        if placements := [
            (view.pods[each.pod.name], each.pod.node_name) for each in commands if type(each) is Bind
        ]:
            self._check_placements(view, placements, now)
        if evictions := [each for each in commands if type(each) is Evict]:
            self._check_evictions(view, evictions, now)

    def _check_placements(self, view, placements, now):
        faults = []
        for order in permutations(placements):
            faults.append(self._first_fault(view, order, now))
            if not faults[-1]:
                break
        assert not faults[-1], faults[0]
        for pod, _ in placements:
            self.counts["placements"] += 1
            self._outrank(priority(pod))
            self._doubt_seat(name_of(pod))
            if debt := self.debts.get(unit(pod)):
                debt.placed.append(name_of(pod))
        if annotation(placements[0][0], "gang"):
            self._check_gang(view, placements)

    def _first_fault(self, view, placements, now):
        others = view.placed()
        for pod, site in placements:
            name = name_of(pod)
            if name in view.sites or pod["spec"].get("schedulingGates"):
                return f"{name} was placed twice, or while gated"
            if broken := self._refusal(view, pod, site, others):
                return f"{name} was placed on {site} against the rule {broken}"
            seats = [each for each in self._seats(view, pod, now) if each.certain and each.node == site]
            beside = [*others, *((each.pod, site) for each in seats)]
            if not rules.there_is_room(view, pod, view.nodes[site], beside):
                return f"{name} took a seat on {site}"
            others.append((pod, site))
        return None

    def _check_gang(self, view, placements):
        pod = placements[0][0]
        self.counts["gangs placed"] += len(placements) > 1
        members = [
            site
            for each, site in [*view.placed(), *placements]
            if unit(each) == unit(pod) and not terminating(each)
        ]
        assert len(members) >= int(annotation(pod, "gang-size")), f"gang {unit(pod)} was placed in part"
        if key := annotation(pod, "gang-topology-key"):
            new = {view.domain(site, key) for _, site in placements}
            old = {view.domain(site, key) for site in members[: -len(placements)]} - {None}
            assert len(new) == 1, f"gang {unit(pod)} was split over {new}"
            assert not old or new <= old, f"gang {unit(pod)} left its domain {old} for {new}"

    def _check_evictions(self, view, evictions, now):
        pod = view.pods[evictions[0].preemptor.name]
        victims = [view.pods[each.victim.name] for each in evictions]
        for each, victim in zip(evictions, victims, strict=True):
            preemptor = view.pods[each.preemptor.name]
            assert priority(victim) < priority(preemptor), f"{name_of(victim)} was evicted for no higher pod"
            assert "preemptionPolicy" not in preemptor["spec"], f"{name_of(preemptor)} may not preempt"
        if annotation(pod, "gang"):
            self.counts["gang preemptions"] += 1
        else:
            self.counts["preemptions"] += 1
            self._check_need(view, pod, victims, now)
        self._outrank(priority(pod))
        self._doubt_seat(name_of(pod))
        debt = self.debts.setdefault(unit(pod), Debt(priority(pod)))
        debt.victims += map(name_of, victims)
        debt.placed.clear()

    def _check_need(self, view, pod, victims, now):
        name = name_of(pod)
        if rules.ACCELERATOR not in rules.requests(pod):  # The extender's answer may be older than the nodes.
            assert not self._open_nodes(view, pod, now), f"{name} evicted although it fits"
        budgets = view.objects.get("PodDisruptionBudget", {})

        def allowance(each):
            budget = budgets.get(rules.labels(each).get("app"))
            return budget and budget["status"]["disruptionsAllowed"]

        broke_a_budget = any(allowance(each) == 0 for each in victims)
        took_a_majority = any(self._takes_majority(view, each, victims) for each in victims)
        self.counts["budgets broken"] += broke_a_budget
        self.counts["members evicted"] += any(annotation(each, "ha") for each in victims)
        if not (broke_a_budget or took_a_majority) or rules.ACCELERATOR in rules.requests(pod):
            return
        # A cap on a group is never met by evicting one of its own members.
        spare = [
            each
            for each, _ in view.placed()
            if priority(each) < priority(pod)
            and allowance(each) is None
            and rules.group(each) != rules.group(pod)
        ]
        for site in view.nodes:
            here = [each for each in spare if view.sites[name_of(each)] == site]
            for going in (some for size in range(len(here) + 1) for some in combinations(here, size)):
                if not any(self._takes_majority(view, each, going) for each in going):
                    gone = list(map(name_of, going))
                    would_do = site in self._open_nodes(view, pod, now, gone)
                    harm = "broke a budget" if broke_a_budget else "took a quorum's majority"
                    assert not would_do, f"{name} {harm}, although {gone} on {site} would do"

    @staticmethod
    def _takes_majority(view, member, going):
        if not annotation(member, "ha") or terminating(member):
            return False
        members = [
            each
            for each, _ in view.placed(without=list(map(name_of, going)))
            if rules.owner(each) == rules.owner(member)
        ]
        return (
            sum(not terminating(each) for each in members)
            <= view.objects["StatefulSet"][rules.owner(member)]["spec"]["replicas"] // 2
        )

    def check_foreign(self, view, pod, site, now):
        """The webhook has admitted another scheduler's binding."""
        name, others = name_of(pod), view.placed(without=[name_of(pod)])
        broken = view.broken_rule(pod, site, others)
        assert not broken, f"{name} was admitted to {site} against the rule {broken}"
        seats = [
            (each.pod, site) for each in self._seats(view, pod, now) if each.certain and each.node == site
        ]
        has_room = rules.there_is_room(view, pod, view.nodes[site], [*others, *seats])
        assert has_room or not any(rules.cpu(each) for each, _ in seats), (
            f"{name} was admitted to a seat on {site}"
        )
        self._outrank(priority(pod))

    # Debts: nobody is evicted in vain.

    def something_changed(self):
        self.debts.clear()

    def extender_refused(self, view, pod, nodes):
        """The debt ends if it refused a node that was cleared or kept for this pod or its gang."""
        if any(unit(each) == unit(pod) and nominated(each) in nodes for each in view.pending()):
            self.debts.pop(unit(pod), None)

    def _outrank(self, higher):
        """A more urgent pod may take the room that was made for another."""
        self.debts = {name: debt for name, debt in self.debts.items() if debt.priority >= higher}

    def check_debts(self, view):
        """All victims are gone, and the scheduler has nothing left to do."""
        for name, debt in self.debts.items():
            bound = debt.placed and all(each in view.sites for each in debt.placed)
            assert bound, f"{debt.victims} were evicted in vain for {name}"
            self.counts["evictions that paid off"] += 1
        self.debts.clear()

    # Holds.

    def follow_members(self, view, now):
        """Notes where stable members run, and that one which has gone leaves a seat."""
        for name, seat in list(self.seats.items()):
            pod = view.pods.get(name)
            if pod and pod["metadata"]["uid"] != seat.pod["metadata"]["uid"] and nominated(pod):
                seat.certain = False
        for name, (pod, site, seated) in list(self.homes.items()):
            current = view.pods.get(name)
            if not seated and (not current or current["metadata"]["uid"] != pod["metadata"]["uid"]):
                self.seats[name] = Seat(pod, site, now + SEAT_SECONDS, certain=True)
                self.homes[name] = pod, site, True
                self.counts["seats"] += 1
        for name, pod in view.pods.items():
            if annotation(pod, "stable") and pod["spec"].get("nodeName"):
                self.homes[name] = pod, pod["spec"]["nodeName"], False
                self.seats.pop(name, None)

    def restarted(self, view, now):
        """The seats of absent members begin anew."""
        for name, seat in self.seats.items():
            seat.until, seat.certain = now + SEAT_SECONDS, name not in view.pods

    def _doubt_seat(self, name):
        if name in self.seats:
            self.seats[name].certain = False

    def _seats(self, view, pod, now):
        """A `required` member that waits has one for as long, against all but others of its kind."""
        waiting = {
            name_of(each): Seat(each, self.homes[name_of(each)][1], math.inf, certain=not nominated(each))
            for each in view.pending()
            if annotation(each, "stable") == "required" and name_of(each) in self.homes
        }
        seats = {name: seat for name, seat in self.seats.items() if name not in waiting}
        return [
            seat
            for name, seat in (seats if name_of(pod) in waiting else seats | waiting).items()
            if seat.until > now
            and priority(seat.pod) >= priority(pod)
            and name not in (name_of(pod), *view.sites)
        ]

    def _holds(self, view, pod, now):
        """The pods whose room this one must leave, each with its node."""
        nominees = [each for each in view.pending() if nominated(each) and priority(each) >= priority(pod)]
        return [
            *((each, nominated(each)) for each in nominees if each is not pod),
            *((self._as_running(seat.pod), seat.node) for seat in self._seats(view, pod, now)),
        ]

    @staticmethod
    def _as_running(pod):
        return {**pod, "metadata": {k: v for k, v in pod["metadata"].items() if k != "deletionTimestamp"}}

    def _refusal(self, view, pod, site, others):
        home = self.homes.get(name_of(pod), (None, None))[1]
        if annotation(pod, "stable") == "required" and home and site != home:
            return "it_returns_to_its_node"
        return view.broken_rule(pod, site, others)

    def _open_nodes(self, view, pod, now, without=()):
        """Where it fits for certain: with no hold, with those on that node, and with all."""
        others, holds = view.placed(without), self._holds(view, pod, now)
        if any(annotation(each, "gang") and priority(each) >= priority(pod) for each in view.asked_about):
            return []  # Until the extender has answered, the gang's room is held, and no manifest says where.
        found = []
        for site, node in view.nodes.items():
            if self._refusal(view, pod, site, others):
                continue
            if rules.ACCELERATOR in rules.requests(pod) and rules.extender_refuses(node):
                continue
            here = [each for each in holds if each[1] == site]
            refused = holds and any(self._refusal(view, pod, site, others + more) for more in (here, holds))
            if refused or self._is_in_a_nominees_way(view, pod, site, others, holds):
                self.counts["nodes closed by a hold"] += 1
            else:
                found.append(site)
        return found

    @staticmethod
    def _is_in_a_nominees_way(view, pod, site, others, holds):
        """Placed there, it would break a rule of a pod that fits once its victims are gone."""
        for nominee, kept in holds:
            if nominated(nominee):
                staying = [(each, where) for each, where in others if where != kept or not terminating(each)]
                fits = not view.broken_rule(nominee, kept, staying)
                if fits and view.broken_rule(nominee, kept, [*staying, (pod, site)]):
                    return True
        return False

    # The state.

    def check_room(self, view):
        placed = view.placed()
        for name, node in view.nodes.items():
            assert rules.has_room(node, rules.on(node, placed)), f"node {name} is overfilled"
        claims = view.objects.get("ResourceClaim", {}).values()
        given = Counter(device for claim in claims for device in rules.allocated(claim))
        assert max(given.values(), default=1) == 1, f"a device was given twice: {given}"
        for pod, site in placed:
            if pod["spec"].get("nodeName") and "resourceClaims" in pod["spec"]:
                [(pool, _)] = rules.allocated(view.objects["ResourceClaim"][name_of(pod)])
                assert pool == site, f"{name_of(pod)} cannot reach its device"

    def check_parked(self, view, parked, now):
        """The engine has nothing to do, and will not try these pods again unless something changes."""
        gangs = {}
        for pod in parked:
            if annotation(pod, "gang"):
                gangs.setdefault(unit(pod), []).append(pod)
            else:
                self.counts["parked pods checked"] += 1
                sites = self._open_nodes(view, pod, now)
                assert not sites, f"{name_of(pod)} stays parked, although it fits on {sites}"
        for members in gangs.values():
            if len(members) == sum(unit(each) == unit(members[0]) for each in view.pending()):
                self._check_parked_gang(view, members, now)

    def _check_parked_gang(self, view, members, now):
        """By brute force. Where room is held, or an extender has a say, it is not certain what fits."""
        pod = members[0]
        if any(rules.ACCELERATOR in rules.requests(each) or self._holds(view, each, now) for each in members):
            return
        if view.asked_about:
            return
        key = annotation(pod, "gang-topology-key")
        running = [site for each, site in view.placed() if unit(each) == unit(pod) and not terminating(each)]
        needed = max(1, int(annotation(pod, "gang-size")) - len(running))
        if needed > len(members) or (key and running):
            return
        self.counts["parked gangs checked"] += 1
        for chosen in permutations(members, needed):
            sites = self._sites_for(view, chosen, view.placed(), key, None)
            assert sites is None, f"gang {unit(pod)} stays parked, although it fits on {sites}"

    def _sites_for(self, view, pods, others, key, domain):
        if not pods:
            return []
        for site in view.nodes:
            here = key and view.domain(site, key)
            if (key and (here is None or domain not in (None, here))) or self._refusal(
                view, pods[0], site, others
            ):
                continue
            if (rest := self._sites_for(view, pods[1:], [*others, (pods[0], site)], key, here)) is not None:
                return [site, *rest]
        return None
