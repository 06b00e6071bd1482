"""A seeded run: a list of actions on a small, crowded cluster. A new kind of event is one `@action` here."""

from collections import Counter
from contextlib import closing
from copy import deepcopy
from random import Random

from moorage.engine.commands import Bind, Evict
from moorage.testing import pod
from moorage.testing.manifests import member, workload
from tests.stateful import rules
from tests.stateful.checker import SEAT_SECONDS, Checker, unit
from tests.stateful.driver import Driver
from tests.stateful.features import APPS, FEATURES, NODES, TAINT, equipment, own_claims, random_node
from tests.stateful.rules import ACCELERATOR, FAULTY, HOST, ZONE, name_of, priority

ACTIONS = {}
LONGEST_BACKOFF = 11
PROFILE = {
    "pluginConfig": [{"name": "StableScheduling", "args": {"nodeGraceSeconds": 10**6}}]
}  # No run is as long.
PATIENCE = 1000  # Turns, after which a scheduler that is still busy is taken to spin.


def action(weight, pays_debts=False):
    """After most actions "something else has changed". With `pays_debts`, preemptors must still be bound."""

    def register(method):
        ACTIONS[method.__name__] = weight, pays_debts
        return method

    return register


def script(seed, length=40):
    """Each action has a seed of its own, so that leaving one out changes the others little."""
    random = Random(seed)
    names = ["start_running_pod"] * 12
    names += random.choices(list(ACTIONS), [weight for weight, _ in ACTIONS.values()], k=length)
    return [(name, random.getrandbits(32)) for name in [*names, "settle"]]


def play(seed, actions, counts=None, story=None, features=()):
    scenario = Scenario(
        seed, Counter() if counts is None else counts, [] if story is None else story, features
    )
    with closing(scenario.driver):
        for name, own_seed in actions:
            scenario.perform(name, Random(own_seed))


def shortest_story(seed):
    """What happens in a failing run, once every action that the failure does not need is left out."""

    def failure(actions):
        story = []
        try:
            play(seed, actions, story=story)
        except AssertionError as error:
            return [*story, str(error).splitlines()[0]]
        return None

    actions, before = script(seed), None
    while actions != before:
        before = actions
        for each in reversed(before):
            if failure(shorter := [other for other in actions if other is not each]):
                actions = shorter
    return "\n".join(failure(actions) or ["It did not fail again."])


class Scenario:
    def __init__(self, seed, counts, story, features):
        random = Random(seed)
        self.checker, self.counts, self.tell = Checker(counts), counts, story.append
        # A few features at a time meet each other far more often than all of them would.
        self.features = features or random.sample(list(FEATURES), random.randint(2, 6))
        extender = {
            "urlPrefix": "http://127.0.0.1:1",
            "filterVerb": "filter",
            "preemptVerb": random.choice(["preempt", ""]),
            "managedResources": [{"name": ACCELERATOR, "ignoredByScheduler": True}],
        }
        self.has_extender = "extender" in self.features
        self.bound_at = {}  # When the running engine bound each pod.
        self.driver = None
        self.driver = Driver(
            {"extenders": [extender] * self.has_extender, "profiles": [PROFILE]}, self._observe
        )
        self.driver.add(*equipment(random))
        for name in NODES:
            self._add_node(name, random)
        self.driver.add(*self._stateful_sets(random))
        if self.has_extender:
            self.tell(f"extender with preemptVerb={extender['preemptVerb']!r}")
            self.driver.patch("Node", "n1", metadata={"labels": {FAULTY: "yes"}})

    def perform(self, name, random):
        if not ACTIONS[name][1]:
            self.checker.something_changed()
        getattr(self, name)(random)
        self.checker.check_room(self.driver.view())
        self._check_queue()

    # Pods come.

    @action(2)
    def start_running_pod(self, random):
        """Another scheduler has placed it, so it breaks no rule and has no claim that we would have to serve."""
        made = self._random_pod(random, [0, 0, 1], without={"device", "free_local_volume"})
        view, site = self.driver.view(), random.choice(NODES)
        if not view.broken_rule(made, site, view.placed()):
            made["spec"]["nodeName"] = site
            self._add_pod(made)

    @action(10)
    def create_pod(self, random):
        made = self._random_pod(random, [0, 1, 2, 3])
        if random.random() < 0.05:
            made["spec"]["schedulingGates"] = [{"name": "gate"}]
        self._add_pod(made)

    @action(5)
    def create_gang(self, random):
        template, size = self._random_pod(random, [0, 1, 2, 3]), random.randint(2, 3)
        asks = {"gang": f"g{name_of(template)}", "gang-size": str(size)}
        if key := random.choice([None, ZONE, HOST]):
            asks["gang-topology-key"] = key
        alike = random.random() < 0.7
        for index in range(size + (random.random() < 0.2)):
            made = deepcopy(template) if alike else self._random_pod(random, [priority(template)])
            made["metadata"]["name"] = f"{asks['gang']}-{index}"
            made["metadata"]["annotations"] |= {f"moorage.dev/{name}": value for name, value in asks.items()}
            self._add_pod(made)

    @action(4)
    def create_members(self, random):
        """As the controller of one of the StatefulSets would."""
        owner = random.choice(list(self.driver.all("StatefulSet").values()))
        for ordinal in range(owner["spec"]["replicas"]):
            if name_of(made := member(owner, ordinal)) not in self.driver.all("Pod"):
                self._add_pod(made)

    @action(8, pays_debts=True)
    def create_rival(self, random):
        """It wants what a waiting preemptor does, and is no more urgent."""
        view = self.driver.view()
        if waiting := [each for each in view.pending() if unit(each) in self.checker.debts]:
            like = deepcopy(random.choice(waiting)["spec"])
            kept = {name: like[name] for name in ("containers", "volumes", "resourceClaims") if name in like}
            made = pod(self._name(random), priority=random.randint(0, like["priority"]), **kept)
            made["spec"]["containers"][0]["resources"]["requests"]["cpu"] = str(random.randint(0, 2))
            self.counts["rivals"] += 1
            self._add_pod(made)
            self.work(random)

    @action(4, pays_debts=True)
    def race(self, random):
        """Another scheduler binds a pod. It knows no hold, and has not seen our latest bindings."""
        vetted = {"port", "anti_affinity", "attached_volume"}
        made = self._random_pod(random, [0, 0, 1, 3], without=FEATURES.keys() - vetted)
        made["spec"]["schedulerName"], name = "another", name_of(made)
        if {"affinity", "spread"} & {
            *self.features
        }:  # Nothing keeps it from upsetting those rules of our pods.
            made["metadata"]["labels"] = {"app": "z"}
        self._add_pod(made)
        view, site = self.driver.view(), random.choice(NODES)
        unseen = [
            *self.driver.binding,
            *self.driver.held_back,
            *(each for each, at in self.bound_at.items() if at > self.driver.now - 30),
        ]
        if view.broken_rule(made, site, view.placed(without=unseen)):
            self.driver.remove_pod(name)
        elif self.driver.bind_for_another(name, site):
            self.tell(f"another scheduler binds {name} to {site}")
            self.checker.check_foreign(self.driver.view(), made, site, self.driver.now)
        else:
            self.tell(f"another scheduler may not bind {name} to {site}")
            self.counts["bindings refused"] += 1
            self.driver.remove_pod(name)

    # Pods change and go.

    @action(5)
    def change_pod(self, random):
        pods = self.driver.all("Pod")
        if not pods:
            return
        name, what = (
            random.choice(sorted(pods)),
            random.choice(["delete", "terminate", "finish", "relabel", "ungate"]),
        )
        self.tell(f"{what} {name}")
        if what == "delete":
            self.driver.remove_pod(name)
        elif what == "terminate":
            self.driver.terminate(name)
        elif what == "ungate":
            self.driver.patch("Pod", name, spec={"schedulingGates": None})
        elif name in self.driver.binding | self.driver.held_back or rules.owner(pods[name]):
            return  # An assumed pod counts as it was until it is bound, and a member keeps its set's labels.
        elif what == "relabel":
            self.driver.patch("Pod", name, metadata={"labels": {"app": "z"}})
        elif pods[name]["spec"].get("nodeName") and not rules.annotation(pods[name], "gang"):
            self.driver.patch("Pod", name, status={"phase": "Succeeded"})

    @action(3)
    def delete_stable_member(self, random):
        if running := [name for name in self.driver.view().sites if name.startswith("stable-")]:
            self.tell(f"delete {(name := random.choice(running))}")
            self.driver.remove_pod(name)

    @action(1)
    def lose_a_members_node(self, random):
        """Its Node object goes, and its pods with it. `change_node` may bring it back."""
        sites = self.driver.view().sites
        if homes := sorted(
            {site for name, site in sites.items() if name.startswith("stable-")}
            & self.driver.all("Node").keys()
        ):
            self.tell(f"node {(home := random.choice(homes))} goes, with its pods")
            self.driver.delete("Node", home)
            for name in [name for name, site in sites.items() if site == home]:
                self.driver.remove_pod(name)

    @action(1)
    def fail_binding(self, random):
        if self.driver.binding:
            name, when = random.choice(sorted(self.driver.binding)), random.choice(["before", "after"])
            self.tell(f"the binding of {name} fails {when} pre_bind")
            self.driver.finish_binding(name, fails=when)

    # The cluster changes.

    @action(3)
    def change_node(self, random):
        name = random.choice(NODES)
        if name not in self.driver.all("Node"):
            self._add_node(name, random)
            return
        patch = random.choice(
            [
                None,
                {"spec": {"unschedulable": True}},
                {"spec": {"taints": [TAINT]}},
                {"metadata": {"labels": {ZONE: random.choice("abc")}}},
                {"metadata": {"labels": {FAULTY: "yes"}}},
                *[{"spec": {"unschedulable": None, "taints": None}, "metadata": {"labels": {FAULTY: None}}}]
                * 3,
            ]
        )
        self.tell(f"node {name}: {patch or 'deleted'}")
        if patch:
            self.driver.patch("Node", name, **patch)
        else:
            self.driver.delete("Node", name)

    @action(2, pays_debts=True)
    def set_budget(self, random):
        app, allowed = random.choice(APPS), random.choice([0, 0, 1])
        self.tell(f"the budget of app={app} allows {allowed}")
        budget = {
            "apiVersion": "policy/v1",
            "kind": "PodDisruptionBudget",
            "metadata": {"name": app, "namespace": "default"},
            "spec": {"selector": {"matchLabels": {"app": app}}},
            "status": {"disruptionsAllowed": allowed},
        }
        self.driver.add(budget)

    @action(2, pays_debts=True)
    def restart(self, random):
        self.tell("restart")
        self.counts["restarts"] += 1
        self.driver.restart()
        self.bound_at.clear()
        self.checker.restarted(self.driver.view(), self.driver.now)

    @action(1, pays_debts=True)
    def wait(self, random):
        self._advance(random.choice([0.5, LONGEST_BACKOFF, SEAT_SECONDS + 1]))

    # The scheduler works.

    @action(14, pays_debts=True)
    def work(self, random):
        """It makes the attempts that are due, while bindings stay open and victims stay."""
        for _ in range(PATIENCE):
            if self.driver.calls and random.random() < 0.8:
                self._answer_extender()
            elif not self.driver.step():
                self._check_parked()
                return
        raise AssertionError("the scheduler does not come to rest")

    @action(8, pays_debts=True)
    def progress(self, random):
        for _ in range(random.randint(1, 5)):
            self._turn(random)

    @action(6, pays_debts=True)
    def settle(self, random):
        """Nothing else changes until all victims are gone and the scheduler has nothing left to do."""
        self.tell("settle")
        for _ in range(PATIENCE):
            if self._turn(random):
                continue
            if not any(entry.place.value == "backoff" for entry in self.driver.engine.queue):
                self.checker.check_debts(self.driver.view())
                self.driver.engine.cluster.validate()
                return
            self._advance(LONGEST_BACKOFF)
        raise AssertionError("the scheduler does not come to rest")

    def _turn(self, random):
        """One of the things that are due happens. Answers whether any was."""
        leaving = sorted(name for name, each in self.driver.all("Pod").items() if rules.terminating(each))
        due = [
            *[(self._answer_extender,)] * bool(self.driver.calls),
            *((self._finish_binding, name) for name in self.driver.binding),
            *((self._leave, name) for name in leaving),
        ]
        if not due or random.random() < 0.7:
            if self.driver.step():
                return True
            self._check_parked()
            if not due:
                return bool(self.driver.calls or self.driver.binding)
        happen, *arguments = random.choice(due)
        happen(*arguments)
        return True

    def _answer_extender(self):
        self.driver.answer_extender(self._note_answer)

    def _note_answer(self, name, refused):
        self.tell(f"the extender answers about {name}, and refuses {sorted(refused)}")
        self.counts["extender calls"] += 1
        if name in self.driver.all("Pod"):
            self.checker.extender_refused(self.driver.view(), self.driver.all("Pod")[name], refused)

    def _finish_binding(self, name):
        refusal = self.driver.finish_binding(name)
        if not refusal:
            self.bound_at[name] = self.driver.now
        self.tell(f"{name} is {f'not bound: {refusal.reason}' if refusal else 'bound'}")
        self.checker.check_room(self.driver.view())

    def _leave(self, name):
        self.tell(f"{name} is gone")
        self.driver.remove_pod(name)

    def _advance(self, seconds):
        self.tell(f"{seconds} s pass")
        self.driver.advance(seconds)

    # Checking.

    def _observe(self, commands):
        if self.driver is None:  # It is still being made, and has no objects.
            return
        view = self.driver.view()
        for each in commands:
            if type(each) is Bind:
                self.tell(f"  -> {each.pod.name} is placed on {each.pod.node_name}")
            elif type(each) is Evict:
                self.tell(f"  -> {each.preemptor.name} evicts {each.victim.name}")
        self.checker.follow_members(view, self.driver.now)
        self.checker.commands(view, commands, self.driver.now)

    def _check_parked(self):
        view, queue = self.driver.view(), self.driver.engine.queue
        parked = [view.pods[entry.item.name] for entry in queue if entry.place.value == "unschedulable"]
        self.checker.check_parked(view, parked, self.driver.now)

    def _check_queue(self):
        view, queue = self.driver.view(), self.driver.engine.queue
        waiting = [*map(name_of, view.pending()), *self.driver.binding, *self.driver.held_back]
        assert sorted(entry.item.name for entry in queue) == sorted(waiting), "a pod is lost, or queued twice"
        for entry in queue:
            gated = "schedulingGates" in view.pods[entry.item.name]["spec"]
            assert gated or entry.place.value != "gated", f"{entry.item.name} is held with no gate"

    # Making objects.

    def _name(self, random):
        return f"p{random.getrandbits(24):06x}"

    def _random_pod(self, random, priorities, without=()):
        size, app = random.choice([0, 1, 1, 2, 2, 2, 3, 4]), random.choice(APPS)
        made = pod(self._name(random), cpu=size, priority=random.choice(priorities), labels={"app": app})
        for name in random.sample(self.features, min(random.choice([0, 1, 1, 2]), len(self.features))):
            if name not in without:
                FEATURES[name](made, random)
        return made

    def _add_pod(self, made):
        claims = list(own_claims(made))
        spec = {
            name: value for name, value in made["spec"].items() if name not in ("containers", "schedulerName")
        }
        spec |= {name: value for name, value in made["spec"]["containers"][0].items() if name == "ports"}
        marks = {**rules.labels(made), **made["metadata"]["annotations"]}
        self.tell(f"pod {name_of(made)}: {rules.requests(made)} {marks} {spec}")
        self.bound_at.pop(name_of(made), None)
        self.driver.add(*claims, made)

    def _add_node(self, name, random):
        made = random_node(name, random)
        self.tell(
            f"node {name}: {made['status']['allocatable']['cpu']} CPUs, zone {rules.labels(made)[ZONE]}"
        )
        self.driver.add(made)

    def _stateful_sets(self, random):
        quorum = {"moorage.dev/ha": "quorum", "moorage.dev/ha-topology-key": random.choice([HOST, ZONE])}
        stable = {"moorage.dev/stable": random.choice(["preferred", "required"])}
        for name, asks in (
            ("quorum", quorum),
            ("stable", stable | (quorum if random.random() < 0.3 else {})),
        ):
            level, app = random.randint(0, 2), random.choice(APPS)
            yield {
                "apiVersion": "scheduling.k8s.io/v1",
                "kind": "PriorityClass",
                "metadata": {"name": name},
                "value": level,
            }
            template = pod(name, cpu=random.randint(1, 2), labels={"app": app}, annotations=asks)
            template["spec"] |= {"priority": level, "priorityClassName": name}
            replicas = random.choice([3, 3, 5] if name == "quorum" else [2, 3])
            yield workload("StatefulSet", template, replicas, podManagementPolicy="Parallel")
