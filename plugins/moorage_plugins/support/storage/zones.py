"""The zone and region labels of a volume, which say where it is as node affinity does for newer ones."""

import numpy as np

from moorage import Mask, Nodes
from moorage_plugins.support.storage.objects import PersistentVolume

_ZONE, _REGION = "topology.kubernetes.io/zone", "topology.kubernetes.io/region"
# Each label, with the one that is read from a node that lacks it.
_LABELS = {
    "failure-domain.beta.kubernetes.io/zone": _ZONE,
    "failure-domain.beta.kubernetes.io/region": _REGION,
    _ZONE: _ZONE,
    _REGION: _REGION,
}


def zones_of(volume: PersistentVolume) -> dict[str, list[str]]:
    """A regional disk joins its zones with `__`. A label with an empty part says nothing."""
    listed = {key: volume.labels[key].split("__") for key in _LABELS if key in volume.labels}
    return {key: values for key, values in listed.items() if all(values)}


def outside(volume: PersistentVolume, nodes: Nodes) -> Mask:
    """A node with none of the labels is taken to be in a cluster of one zone, and so is never outside."""
    refused = np.zeros(len(nodes), np.bool_)
    for key, values in zones_of(volume).items():
        own = nodes.label(key)
        refused |= ~np.where(own.missing, nodes.label(_LABELS[key]).isin(values), own.isin(values))
    refused &= nodes.cached(_labelled, _labelled)
    return refused


def _labelled(nodes: Nodes) -> Mask:
    labelled: Mask = np.logical_or.reduce([~nodes.label(key).missing for key in _LABELS])
    return labelled
