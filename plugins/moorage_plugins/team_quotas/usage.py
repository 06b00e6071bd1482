"""Which team each pod belongs to, and what each team's pods take, whoever scheduled them."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from moorage import Index, Node, Pod, Watch
from moorage_plugins.dynamic_resources.claims import claim_names, has_claims
from moorage_plugins.dynamic_resources.objects import MAX_DEVICES, ResourceClaim, ResourceSlice
from moorage_plugins.gang.formats import VolcanoPodGroup, volcano_name
from moorage_plugins.support.device_classes import ClassResources
from moorage_plugins.team_quotas.teams import Team, TeamQuota, read_teams

TEAM_LABEL = "moorage.dev/team"
DEVICES = ".deviceclass.resource.k8s.io/devices"  # After the name of the class.


class _Counted(NamedTuple):
    team: Team
    amounts: dict[str, int]
    claims: list[str]


class _Claim(NamedTuple):
    """It counts once, however many pods share it, and is leaving when all of them are."""

    counted: _Counted
    users: int = 0
    staying: int = 0


class Usage(Index):
    """A change of the quotas has everything counted anew, when that is next needed."""

    def __init__(self) -> None:
        self.on_change: Callable[[Team | None], None] = lambda team: None  # With None, of every team.
        self._by_class = self.cluster.index(ClassResources)
        self._teams: dict[str, Team] = {}
        self._listing: dict[str, list[Team]] = {}  # By namespace.
        self._counted: dict[str, _Counted] = {}
        self._claims: dict[str, _Claim] = {}
        self._lacked: set[str] = set()  # The keys of claims that a counted pod named before they were seen.
        self._capacity: dict[str, float] = {}
        self._is_current = False

    @property
    def teams(self) -> dict[str, Team]:
        if not self._is_current:
            self._count_anew()
        return self._teams

    def listing(self, pod: Pod) -> list[Team]:
        """The teams that list its namespace."""
        return self._listing.get(pod.metadata.namespace, []) if self.teams else []

    def team_of(self, pod: Pod) -> Team | None:
        teams = self.listing(pod)
        if len(teams) < 2:
            return teams[0] if teams else None
        chosen = pod.labels.get(TEAM_LABEL)
        if chosen is None and (name := volcano_name(pod.metadata)):
            group = self.cluster.get(VolcanoPodGroup, f"{pod.namespace}/{name}")
            chosen = group.spec.queue if group else None
        return next((each for each in teams if each.name == chosen), None)

    def demand(self, pods: Iterable[Pod]) -> Counter[str]:
        """What these waiting pods would add."""
        total, claims = Counter[str](), set[str]()
        for pod in pods:
            total.update(self._amounts(pod))
            claims.update(self._claim_keys(pod))
        for key in claims - self._claims.keys():
            total.update(self._devices(key))
        return total

    def held_by(self, pod: Pod) -> Counter[str]:
        """What the going of this placed pod would give back, at most."""
        counted = self._counted.get(pod.key)
        total = Counter(counted.amounts if counted else ())
        for key in counted.claims if counted else ():
            total.update(self._claims[key].counted.amounts)
        return total

    def capacity(self, resource: str) -> float:
        """Of the whole cluster. Which devices are of a class is not worked out, so all count."""
        if resource not in self._capacity:
            slices = self.cluster.all(ResourceSlice).values() if resource.endswith(DEVICES) else ()
            devices = sum(len(each.spec.devices) for each in slices)
            self._capacity[resource] = float(
                devices or self.cluster.nodes.allocatable(resource).sum(dtype=float)
            )
        return self._capacity[resource]

    def add(self, pod: Pod) -> None:
        if self._is_current and (team := self.team_of(pod)):
            counted = self._counted[pod.key] = _Counted(team, self._amounts(pod), list(self._claim_keys(pod)))
            team.pods[pod.key] = pod
            self._charge(counted, 1, pod.terminating)
            for key in counted.claims:
                self._share_claim(key, team, 1, pod.terminating)
                if self.cluster.get(ResourceClaim, key) is None:
                    self._lacked.add(key)

    def remove(self, pod: Pod) -> None:
        if self._is_current and (counted := self._counted.pop(pod.key, None)):
            del counted.team.pods[pod.key]
            self._charge(counted, -1, pod.terminating)
            for key in counted.claims:
                self._share_claim(key, counted.team, -1, pod.terminating)

    def _share_claim(self, key: str, team: Team, sign: int, is_leaving: bool) -> None:
        old = self._claims.pop(key, None) or _Claim(_Counted(team, self._devices(key), []))
        new = _Claim(old.counted, old.users + sign, old.staying + sign * (not is_leaving))
        if old.users:
            self._charge(old.counted, -1, not old.staying)
        if new.users:
            self._claims[key] = new
            self._charge(new.counted, 1, not new.staying)
        else:
            self._lacked.discard(key)

    def watches(self) -> Iterable[Watch[Any]]:
        yield Watch(TeamQuota, self._quota_changed)
        yield Watch(
            VolcanoPodGroup, self._group_changed, needed_by=lambda pod: bool(volcano_name(pod.metadata))
        )
        yield Watch(ResourceClaim, self._claim_changed, needed_by=has_claims)
        yield Watch(ResourceSlice, self._capacity_changed, needed_by=has_claims)
        yield Watch(Node, self._capacity_changed)

    def __eq__(self, other: object) -> bool:
        def use(usage: Usage) -> object:
            return {name: (+team.used, +team.leaving, team.pods) for name, team in usage.teams.items()}

        return isinstance(other, Usage) and use(self) == use(other)

    def _charge(self, counted: _Counted, sign: int, is_leaving: bool) -> None:
        for name, amount in counted.amounts.items():
            counted.team.own[name] += sign * amount
            if not counted.team.own[name]:
                del counted.team.own[name]
        for team in counted.team.path:
            for name, amount in counted.amounts.items():
                team.used[name] += sign * amount
                if is_leaving:
                    team.leaving[name] += sign * amount
                if not team.used[name]:  # Pods may name any number of resources over time.
                    del team.used[name], team.leaving[name]
        self.on_change(counted.team)

    def _amounts(self, pod: Pod) -> dict[str, int]:
        amounts, classes = {**pod.requests, "pods": 1}, self._by_class.classes
        for name in classes.keys() & pod.requests.keys() if classes else ():
            amounts[classes[name] + DEVICES] = amounts.get(classes[name] + DEVICES, 0) + amounts[name]
        return amounts

    def _claim_keys(self, pod: Pod) -> Iterator[str]:
        """Less the one for its extended resources, which are counted by their requests."""
        extended = pod.status.extended_resource_claim_status
        for name in pod.derived(claim_names) if pod.spec.resource_claims else ():
            if not (extended and extended.resource_claim_name == name):
                yield f"{pod.namespace}/{name}"

    def _devices(self, key: str) -> Counter[str]:
        """As a ResourceQuota counts them: the most that the claim could get."""
        claim, total = self.cluster.get(ResourceClaim, key), Counter[str]()
        for request in claim.spec.devices.requests if claim else ():
            most = Counter[str]()
            for way in [request.exactly] if request.exactly else request.first_available:
                most |= Counter(
                    {
                        way.device_class_name + DEVICES: MAX_DEVICES
                        if way.allocation_mode == "All"
                        else way.count
                    }
                )
            total += most
        return total

    def _count_anew(self) -> None:
        quotas = self.cluster.all(TeamQuota)
        self._teams, self._listing, self._is_current = read_teams(quotas), {}, True
        self._counted, self._claims, self._lacked = {}, {}, set()
        for name, quota in sorted(quotas.items()):
            for namespace in set(quota.spec.namespaces):
                self._listing.setdefault(namespace, []).append(self._teams[name])
        for pod in self.cluster.pods.values() if quotas else ():
            self.add(pod)

    def _outdate(self) -> None:
        self._is_current = False
        self.on_change(None)

    def _quota_changed(self, old: TeamQuota | None, new: TeamQuota | None) -> None:
        if not (old and new and old.written == new.written):
            self._outdate()

    def _group_changed(self, old: VolcanoPodGroup | None, new: VolcanoPodGroup | None) -> None:
        group = new or old
        is_choosing = group and len(self._listing.get(group.namespace, ())) > 1
        if is_choosing and (old and old.spec.queue) != (new and new.spec.queue):
            self._outdate()

    def _claim_changed(self, old: ResourceClaim | None, new: ResourceClaim | None) -> None:
        if new and new.key in self._lacked:
            self._outdate()

    def _capacity_changed(self, old: Any, new: Any) -> None:
        if self._capacity and not (isinstance(old, Node) and new and old.allocatable == new.allocatable):
            self._capacity = {}
            self.on_change(None)
