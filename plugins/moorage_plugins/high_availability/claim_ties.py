"""Members of any other owner whose volumes tie them to one domain. No template says which claims are whose."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import count, islice
from typing import Any, NamedTuple

from moorage import Change, Claim, Group, Groups, Index, Lru, Node, On, Pod, StatefulSet, Watch
from moorage_plugins.high_availability.anchors import TYING, anchor, tie_of
from moorage_plugins.support.high_availability import rule_of
from moorage_plugins.support.storage.claims import claim_keys
from moorage_plugins.support.storage.objects import PersistentVolume

MAX_CLAIMS = 32  # Of one pod, that are looked at.


class Absentee(NamedTuple):
    name: str
    node_name: str  # One of its domain.


class _Family(NamedTuple):
    """The claims that are named after their members, as `data-kafka-*` is after `kafka-*`."""

    before: str
    after: str
    stem: str  # Of the members' names.
    numbered: bool

    def member_of(self, claim_key: str) -> str | None:
        if not (claim_key.startswith(self.before) and claim_key.endswith(self.after)):
            return None
        own = claim_key[len(self.before) : len(claim_key) - len(self.after)]
        return self.stem + own if own and "-" not in own and own.isdecimal() == self.numbered else None


class _Use(NamedTuple):
    serial: int  # Later ones are larger.
    group: Group
    member: str


class ClaimTies(Index):
    """A member's own claims are those that no other member mounts.

    The claims of one that has no pod are known from its last pod or, after a restart, by their names.
    """

    def __init__(self) -> None:
        self._groups = self.cluster.index(Groups)
        # Those that `concerns`, by group. Jobs' pods may yet change theirs, and so are by namespace.
        self._waiting: dict[Group | str, dict[str, Pod]] = {}
        self._filed_under: dict[str, Group | str] = {}
        self._tying: dict[str, dict[str, Claim]] = {}  # By namespace, those that are bound or being made.
        self._last_use: dict[str, _Use] = {}  # By claim.
        self._serials = count()
        self._anchors: Lru[str | None] = Lru(10_000)
        self._version = 0  # Of what anchors depend on.
        self._with_absentees: set[Group] = set()  # Whose waiting pods may have been refused for them.
        self.wake: Callable[[Pod], None] = lambda pod: None

    def concerns(self, pod: Pod) -> bool:
        """Not the replicas of one template: they share its claims, or are a StatefulSet's, which are numbered."""
        workload = self._groups.workload(pod)
        if workload is None:
            return pod.controller is None or pod.controller.api_version not in ("apps/v1", "batch/v1", "v1")
        if not pod.spec.volumes or (
            isinstance(workload, StatefulSet) and workload.spec.volume_claim_templates
        ):
            return False
        return workload.desired <= 1

    def is_tied(self, pod: Pod, key: str) -> bool:
        if not (pod.spec.volumes and pod.namespace in self._tying and self.concerns(pod)):
            return False
        return self._anchor(self._own_claims(pod, _mounts(self._live(pod).values())), key) is not None

    def absent(self, pod: Pod, key: str, size: int, unwanted: Callable[[str], bool] | None) -> list[Absentee]:
        """The other tied members that have no node. Those with no pod count only as far as the size has room."""
        if pod.namespace not in self._tying:
            return []
        group, live = self._groups.of(pod), self._live(pod)
        mounts, placed = _mounts(live.values()), self._groups.members(group)
        found = [
            Absentee(each.name, node_name)
            for each in live.values()
            if each.key != pod.key and each.key not in placed and not (unwanted and unwanted(each.name))
            if (node_name := self._anchor(self._own_claims(each, mounts), key))
        ]
        room = size - sum(not (unwanted and unwanted(each.name)) for each in live.values())
        if room > 0:
            wanted = (
                each
                for each in self._podless(group, live.values(), key)
                if not (unwanted and unwanted(each.name))
            )
            found += islice(wanted, room)
        if found:
            self._with_absentees.add(group)
        return found

    def _live(self, pod: Pod) -> dict[str, Pod]:
        """One pod for each member that has any, this pod for its own. A Job's gives way to its successor."""
        placed, waiting = self._groups.members(group := self._groups.of(pod)), self._waiting_in(group)
        self.cluster.spend(6 * (len(waiting) + len(placed)), TYING)
        pods = {**waiting, **placed}
        pods.pop(pod.key, None)
        live, users = {}, dict[str, Pod]()
        for each in (pod, *sorted(pods.values(), key=_is_of_job)):
            earlier = [
                users[claim] for claim in _claims(each) if claim in users and not self._is_for_many(claim)
            ]
            if not any(_are_one_member(each, other) for other in earlier):
                live[each.key] = each
                users.update({claim: each for claim in _claims(each) if claim not in users})
        return live

    def _waiting_in(self, group: Group) -> dict[str, Pod]:
        of_jobs = self._waiting.get(group.namespace, {})
        self.cluster.spend(4 * len(of_jobs), TYING)
        return self._waiting.get(group, {}) | {
            key: each for key, each in of_jobs.items() if self._groups.of(each) == group
        }

    def _is_for_many(self, claim_key: str) -> bool:
        claim = self.cluster.get(Claim, claim_key)
        return claim is not None and any("Many" in mode for mode in claim.spec.access_modes)

    def _own_claims(self, pod: Pod, mounts: Counter[str]) -> tuple[str, ...]:
        return tuple(key for key in _claims(pod) if mounts[key] == 1)

    def _podless(self, group: Group, live: Iterable[Pod], key: str) -> Iterator[Absentee]:
        """The likeliest to return come first: the lowest numbers, which a scale-down spares, or the last seen."""
        pods, claims = list(live), self._tying[group.namespace]
        mounted, names = _mounts(pods), {self._member_name(each) for each in pods}
        families = {family for each in pods for family in _families(self._member_name(each), _claims(each))}
        self.cluster.spend(len(claims) * (1 + len(families)) // 4, TYING)
        members: dict[str, list[str]] = {}
        for claim in claims.keys() - mounted.keys():
            if (use := self._last_use.get(claim)) is None:
                member = next(filter(None, (each.member_of(claim) for each in families)), None)
            else:
                member = use.member if use.group == group else None
            if member and member not in names and not claims[claim].terminating:
                members.setdefault(member, []).append(claim)

        def likelihood(member: str) -> tuple[int, int, str]:
            uses = (self._last_use[each].serial for each in members[member] if each in self._last_use)
            return (
                (0 if member.rpartition("-")[2].isdecimal() else -max(uses, default=-1)),
                len(member),
                member,
            )

        for member in sorted(members, key=likelihood):
            if node_name := self._anchor(tuple(sorted(members[member])), key):
                yield Absentee(member, node_name)

    def _member_name(self, pod: Pod) -> str:
        """For a pod that is made from a template, its workload's. Job `pg-2-join` stands for `pg-2`."""
        workload = self._groups.workload(pod)
        if workload is None:
            return pod.name
        words = workload.name.split("-")
        numbers = [at for at, word in enumerate(words) if word.isdecimal()]
        return "-".join(words[: numbers[-1] + 1]) if numbers and _is_of_job(pod) else workload.name

    def _anchor(self, claim_keys: tuple[str, ...], key: str) -> str | None:
        def find() -> str | None:
            claims = [claim for each in claim_keys if (claim := self.cluster.get(Claim, each))]
            return anchor(self.cluster, claims, key)

        return self._anchors.get((claim_keys, key, self._version), find) if claim_keys else None

    # Following the cluster.

    def watches(self) -> Iterable[Watch[Any]]:
        yield Watch(Claim, self._claim_changed, needed_by=self._may_have_ties)
        yield Watch(PersistentVolume, self._volume_changed, needed_by=self._may_have_ties)
        yield Watch(Node, self._node_changed)
        yield Watch(Pod, self._pod_changed)

    def _may_have_ties(self, pod: Pod) -> bool:
        return rule_of(pod) is not None and bool(_claims(pod))

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        pod = new or old
        assert pod is not None
        if self._filed_under and (under := self._filed_under.pop(pod.key, None)):
            del self._waiting[under][pod.key]
            if not self._waiting[under]:
                del self._waiting[under]
        # A Job may be yet to be seen, so its pods are filed whatever `concerns` says now.
        if rule_of(pod) is None or not (_claims(pod) if _is_of_job(pod) else self._may_concern(pod)):
            return
        group = self._groups.of(pod)
        if new and not (new.node_name or new.finished or new.terminating):
            under = self._filed_under[pod.key] = pod.namespace if _is_of_job(pod) else group
            self._waiting.setdefault(under, {})[pod.key] = new
        if not (_is_of_job(pod) and group.kind == "Job"):
            use, claims = _Use(next(self._serials), group, self._member_name(pod)), self.cluster.all(Claim)
            self._last_use.update({key: use for key in _claims(pod) if key in claims})
        if group in self._with_absentees and not (old and new and _standing(old) == _standing(new)):
            self._with_absentees.discard(group)
            for each in self._waiting_in(group).values():
                self.wake(each)

    def _may_concern(self, pod: Pod) -> bool:
        """Its workload, too, may be yet to be seen."""
        return self.concerns(pod) or (bool(_claims(pod)) and self._groups.workload(pod) is None)

    def _claim_changed(self, old: Claim | None, new: Claim | None) -> None:
        claim = new or old
        assert claim is not None
        self._version += tie_of(old) != tie_of(new)
        if new and any(tie_of(new)):
            self._tying.setdefault(claim.namespace, {})[claim.key] = new
        elif (tying := self._tying.get(claim.namespace)) and tying.pop(claim.key, None) and not tying:
            del self._tying[claim.namespace]
        if new is None:
            self._last_use.pop(claim.key, None)

    def _volume_changed(self, old: PersistentVolume | None, new: PersistentVolume | None) -> None:
        self._version += _has_moved(old, new)

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        self._version += not (old and new and old.labels == new.labels)

    def events(self) -> Iterator[On[Any]]:
        """What may tie the refused pod, or untie a member that is in its way."""

        def namespace_of(pod: Pod) -> list[str]:
            return [pod.namespace] if self.concerns(pod) else []

        def retied(old: Claim | None, new: Claim | None) -> list[str]:
            same = old and new and (tie_of(old), old.terminating) == (tie_of(new), new.terminating)
            return [each.namespace for each in (old, new) if each and not same]

        def moved(old: PersistentVolume | None, new: PersistentVolume | None) -> list[str]:
            claims = (each.spec.claim_ref for each in (old, new) if each and _has_moved(old, new))
            return [each.namespace for each in claims if each]

        def on(kind: Any, touches: Callable[[Any, Any], list[str]]) -> On[Any]:
            return On(
                kind,
                Change.ANY,
                lambda pod, old, new: pod.namespace in touches(old, new) and self.concerns(pod),
                awaits=namespace_of,
                touches=touches,
            )

        yield on(Claim, retied)
        yield on(PersistentVolume, moved)
        yield On(
            Node,
            Change.ADD | Change.DELETE | Change.LABELS,
            lambda pod, old, new: pod.namespace in self._tying and self.concerns(pod),
        )


def _claims(pod: Pod) -> list[str]:
    """A generic ephemeral volume goes with its pod, and so ties nothing."""
    return [key for key, ephemeral in islice(claim_keys(pod).items(), MAX_CLAIMS) if not ephemeral]


def _mounts(pods: Iterable[Pod]) -> Counter[str]:
    return Counter(key for pod in pods for key in _claims(pod))


def _families(member: str, claims: Iterable[str]) -> Iterator[_Family]:
    stem, dash, own = member.rpartition("-")
    for key in claims if dash else ():
        namespace, _, name = key.partition("/")
        before, found, after = f"-{name}-".rpartition(f"-{member}-")
        if found:
            head = f"{before}-{stem}-"[1:]
            yield _Family(f"{namespace}/{head}", f"-{after}"[:-1], f"{stem}-", own.isdecimal())


def _is_of_job(pod: Pod) -> bool:
    return pod.controller is not None and pod.controller.kind == "Job"


def _are_one_member(one: Pod, other: Pod) -> bool:
    return (_is_of_job(one) or _is_of_job(other)) and one.controller != other.controller


def _standing(pod: Pod) -> tuple[object, ...]:
    return pod.node_name, pod.finished, pod.terminating, pod.controller, pod.labels


def _has_moved(old: PersistentVolume | None, new: PersistentVolume | None) -> bool:
    return not (old and new and (old.where, old.labels) == (new.where, new.labels))
