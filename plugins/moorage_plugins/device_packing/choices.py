"""The ways in which a pod could take its GPUs on each node."""

from typing import NamedTuple

import numpy as np

from moorage_plugins.device_packing.shapes import WHOLE, Numbers
from moorage_plugins.device_packing.waste import Choices, Lots


class Candidates(NamedTuple):
    """The devices that could serve a pod, which needs `needed` of them on one node."""

    node: Numbers
    idle: Numbers
    share: Numbers
    needed: int
    position: Numbers  # Among the devices that the nodes reach.


def joined(first: Lots, second: Lots) -> Lots:
    return Lots(*map(np.concatenate, zip(first, second, strict=True)))


def of_whole_gpus(count: int, nodes: Numbers) -> Choices:
    """One choice for each of these nodes. The count may be zero."""
    whole = np.full(len(nodes), WHOLE)
    return Choices(nodes, Lots(np.arange(len(nodes)), whole, np.full(len(nodes), count)), whole)


def one_for_each(candidates: Candidates) -> Choices:
    each = np.arange(len(candidates.node))
    return Choices(candidates.node, Lots(each, candidates.idle, np.ones_like(each)), candidates.share)


def choices_among(candidates: Candidates) -> Choices:
    """For one device, a choice for each that differs. For several, the fullest of each node."""
    size = WHOLE + 1
    keys = np.sort((candidates.node * size + candidates.idle) * size + candidates.share)
    if candidates.needed == 1:
        keys = keys[np.diff(keys, prepend=-1) > 0]
        node, choice = keys // size**2, np.arange(len(keys))
    else:
        owner = keys // size**2
        keys = keys[np.arange(len(keys)) - np.searchsorted(owner, owner) < candidates.needed]
        node, choice = np.unique(keys // size**2, return_inverse=True)
    return Choices(node, Lots(choice, keys // size % size, np.ones_like(keys)), keys % size)
