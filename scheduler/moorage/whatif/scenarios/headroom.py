"""`--headroom`: a workload grows by one replica at a time, until it can grow no more."""

from itertools import islice

from msgspec.structs import replace

from moorage.model.pod import Pod
from moorage.whatif.outcome import Headroom
from moorage.whatif.standins.controllers import Controllers
from moorage.whatif.standins.workloads import Maker
from moorage.whatif.world import World

MAX_REPLICAS = 100_000
LOOK_AHEAD = 2  # A quorum of five may fit where one of four does not.


def find_headroom(world: World, controllers: Controllers, maker: Maker) -> Headroom:
    """It leaves the cluster full, so it comes last. Room that evictions would make does not count."""
    engine, scheduling, name = world.engine, world.scheduling, f"{maker.manifest.kind} {maker.manifest.key}"
    if maker.workload.spec.template.spec.node_name:
        raise maker.manifest.error("spec.template.spec.nodeName", "is set, so no scheduler places its pods")
    world.reconcilers = []  # They would take the new replicas away again.
    own = scheduling.waiting & maker.members.keys()
    for key in scheduling.waiting - own:
        engine.give_up_on(key)
        scheduling.forget(key)
    fitted, stopped_by = 0, ""
    for more, slot in enumerate(islice(maker.further(engine.cluster.all(Pod)), MAX_REPLICAS), 1):
        world.server.apply(maker.grown(more))  # Rules such as quorum follow the size.
        if (pod := controllers.create(maker, slot)) is None:
            return Headroom(name, fitted, stopped_by or f"the API server would refuse it: {maker.refusal}")
        engine.upsert(replace(pod, spec=replace(pod.spec, preemption_policy="Never")))
        world.settle()
        if not scheduling.waiting:
            fitted, stopped_by = more, ""
        elif not stopped_by:
            stopped_by = scheduling.message(min(scheduling.waiting)).partition(" preemption: ")[0]
        if more > fitted + LOOK_AHEAD:
            return Headroom(name, fitted, stopped_by)
        if more % 200 == 0:
            world.progress(f"{fitted:,} more replicas fit so far")
    return Headroom(name, fitted, stopped_by or None)
