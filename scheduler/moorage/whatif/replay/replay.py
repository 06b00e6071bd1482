"""`replay` from end to end: read the cluster once, and play the trace in a world for each configuration."""

from collections.abc import Callable, Mapping

from moorage.engine.engine import Engine
from moorage.framework.config import Settings
from moorage.model.node import Node
from moorage.whatif.inputs.inventory import Inventory
from moorage.whatif.inputs.manifest import InputError
from moorage.whatif.inputs.reading import Sources, read_inventory
from moorage.whatif.left_out import runnable
from moorage.whatif.polling import poll_plugins
from moorage.whatif.replay.player import Player
from moorage.whatif.replay.results import UNITS, Played, run_of
from moorage.whatif.replay.trace import Trace
from moorage.whatif.wording import some
from moorage.whatif.world import World, kinds_read_by


def replay(
    trace: Trace,
    sources: Sources,
    configs: Mapping[str, Settings],
    progress: Callable[[str], None],
    *,
    poll: bool = True,
) -> list[Played]:
    start = min(job.submit for job in trace.jobs)
    usable = {name: runnable(settings, poll=poll) for name, settings in configs.items()}
    engines = {name: Engine(settings, start, sweep_after=None) for name, (settings, _) in usable.items()}
    kinds = [kind for engine in engines.values() for kind in kinds_read_by(engine)]
    inventory, notes = read_inventory(sources, kinds, progress)
    if not inventory.of(Node.kind):
        raise InputError(f"{some([str(each) for each in sources.files])}: there is no Node in it")
    notes = [*trace.notes, *notes, *_passed_over(inventory)]
    played = []
    for name, engine in engines.items():
        world = World(engine, inventory, sources.scale_of, progress)
        polled = poll_plugins(engine, None, live=False)
        played.append(_play(world, trace, name, [*notes, *usable[name][1], *polled]))
    return played


def _play(world: World, trace: Trace, name: str, notes: list[str]) -> Played:
    player = Player(world, trace, name)
    player.play()
    capacity = {each: float(world.cluster.nodes.allocatable(each).sum(dtype=float)) for each in UNITS}
    run = run_of(name, player.histories, capacity, notes + world.scheduling.notes())
    return Played(run, player.histories, capacity)


def _passed_over(inventory: Inventory) -> list[str]:
    kinds = sorted(inventory.passed_over)
    return [f"No enabled plugin reads these kinds, so they had no effect: {some(kinds)}."] if kinds else []
