"""The public plugin API. Everything that a plugin needs is imported from here."""

from moorage.cluster.column import Column, Mask
from moorage.cluster.index import Index
from moorage.cluster.nodes import Nodes
from moorage.cluster.state import Cluster
from moorage.cluster.tally import Tallies, Tally
from moorage.framework.api import Api, ApiError
from moorage.framework.events import Change, On, Watch
from moorage.framework.plugin import Plugin, Refusal, Scores
from moorage.framework.scheduler import Scheduler
from moorage.framework.status import Status
from moorage.model.meta import Fields, Kind, Object
from moorage.model.node import Node, Taint
from moorage.model.pod import Pod
from moorage.model.pod_spec import NodeAffinityTerms
from moorage.model.selectors import LabelSelector, NodeSelector, Requirement, Selector

__all__ = [
    "Api",
    "ApiError",
    "Change",
    "Cluster",
    "Column",
    "Fields",
    "Index",
    "Kind",
    "LabelSelector",
    "Mask",
    "Node",
    "NodeAffinityTerms",
    "NodeSelector",
    "Nodes",
    "Object",
    "On",
    "Plugin",
    "Pod",
    "Refusal",
    "Requirement",
    "Scheduler",
    "Scores",
    "Selector",
    "Status",
    "Taint",
    "Tallies",
    "Tally",
    "Watch",
]
