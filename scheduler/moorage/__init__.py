"""The public plugin API. Everything that a plugin needs is imported from here."""

from moorage.cluster.cluster import Cluster, Index
from moorage.cluster.column import Column, Mask
from moorage.cluster.grouping import Quorum
from moorage.cluster.groups import Group, Groups
from moorage.cluster.lru import Lru
from moorage.cluster.matching import PodCounts, PodSelector, SelectorMap
from moorage.cluster.nodes import Nodes
from moorage.cluster.tally import Tallies, Tally
from moorage.cluster.watch import Watch
from moorage.framework.annotation import Annotation
from moorage.framework.api import Api, ApiError
from moorage.framework.clash import Clash
from moorage.framework.contention import Contention
from moorage.framework.events import Change, On
from moorage.framework.finding import Finding, Move
from moorage.framework.hold import Hold
from moorage.framework.plugin import Plugin, Refusal, Scores
from moorage.framework.preemption import Cost, Guard, Loss, Victims
from moorage.framework.scheduler import Scheduler
from moorage.framework.status import Code, Status
from moorage.framework.terminal import Connection, Terminal
from moorage.framework.together import Together
from moorage.model.claims import Claim
from moorage.model.meta import Fields, Kind, Metadata, Object
from moorage.model.node import Node, Taint
from moorage.model.pod import Pod
from moorage.model.pod_spec import Container, NodeAffinityTerms, PodAffinityTerm, SpreadConstraint
from moorage.model.quantity import quantity_of, whole_units
from moorage.model.selectors import LabelSelector, NodeSelector, Requirement, Selector
from moorage.model.volumes import DiskSources
from moorage.model.workloads import Job, StatefulSet, Workload, split_ordinal

__all__ = [
    "Annotation",
    "Api",
    "ApiError",
    "Change",
    "Claim",
    "Clash",
    "Cluster",
    "Code",
    "Column",
    "Connection",
    "Container",
    "Contention",
    "Cost",
    "DiskSources",
    "Fields",
    "Finding",
    "Group",
    "Groups",
    "Guard",
    "Hold",
    "Index",
    "Job",
    "Kind",
    "LabelSelector",
    "Loss",
    "Lru",
    "Mask",
    "Metadata",
    "Move",
    "Node",
    "NodeAffinityTerms",
    "NodeSelector",
    "Nodes",
    "Object",
    "On",
    "Plugin",
    "Pod",
    "PodAffinityTerm",
    "PodCounts",
    "PodSelector",
    "Quorum",
    "Refusal",
    "Requirement",
    "Scheduler",
    "Scores",
    "Selector",
    "SelectorMap",
    "SpreadConstraint",
    "StatefulSet",
    "Status",
    "Taint",
    "Tallies",
    "Tally",
    "Terminal",
    "Together",
    "Victims",
    "Watch",
    "Workload",
    "quantity_of",
    "split_ordinal",
    "whole_units",
]
