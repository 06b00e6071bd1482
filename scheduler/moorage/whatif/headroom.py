"""`--headroom`: a workload grows by one replica at a time, until one stays Pending."""

from collections.abc import Callable
from itertools import islice

from msgspec.structs import replace

from moorage.model.pod import Pod
from moorage.whatif.driver import Driver
from moorage.whatif.outcome import Headroom
from moorage.whatif.standins.controllers import Controllers
from moorage.whatif.standins.server import StandInServer
from moorage.whatif.standins.workloads import Maker

MAX_REPLICAS = 100_000


def find_headroom(
    maker: Maker,
    server: StandInServer,
    controllers: Controllers,
    driver: Driver,
    progress: Callable[[str], None],
) -> Headroom:
    """It leaves the cluster full, so it comes last. Room that evictions would make does not count."""
    engine, name = server.engine, f"{maker.manifest.kind} {maker.manifest.key}"
    if maker.workload.spec.template.spec.node_name:
        raise maker.manifest.error("spec.template.spec.nodeName", "is set, so no scheduler places its pods")
    for key in list(driver.waiting):
        engine.give_up_on(key)
        driver.forget(key)
    for fitted, slot in enumerate(islice(maker.further(engine.cluster.all(Pod)), MAX_REPLICAS)):
        server.apply(maker.grown(fitted + 1))  # Rules such as quorum follow the size.
        pod = controllers.create(maker, slot)
        pod = replace(pod, spec=replace(pod.spec, preemption_policy="Never"))
        engine.upsert(pod)
        driver.follow(pod)
        driver.settle()
        if pod.key in driver.waiting:
            return Headroom(name, fitted, driver.message(pod.key).partition(" preemption: ")[0])
        if fitted % 200 == 0:
            progress(f"{fitted:,} more replicas fit so far")
    return Headroom(name, MAX_REPLICAS, None)
