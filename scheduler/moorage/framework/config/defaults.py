"""What a profile holds when the file says nothing. Plugins are known here by name alone."""

SCHEDULER_NAME = "moorage"

# Enabled through multiPoint in this order, with these weights. 0 means that none is set.
DEFAULT_PLUGINS = {
    "SchedulingGates": 0,
    "PrioritySort": 0,
    "NodeUnschedulable": 0,
    "NodeName": 0,
    "TaintToleration": 3,
    "NodeAffinity": 2,
    "NodePorts": 0,
    "NodeResourcesFit": 1,
    "VolumeRestrictions": 0,
    "NodeVolumeLimits": 0,
    "VolumeBinding": 0,
    "VolumeZone": 0,
    "PodTopologySpread": 2,
    "InterPodAffinity": 2,
    "DynamicResources": 2,
    "NodeDeclaredFeatures": 0,
    "DefaultPreemption": 0,
    "NodeResourcesBalancedAllocation": 1,
    "ImageLocality": 1,
    "DefaultBinder": 0,
    # Our own. Their order is that of their precedence at `prefer`.
    "AvoidFailingNodes": 0,
    "Rebalance": 0,
    "StableScheduling": 0,
    "HighAvailability": 0,
    "PlacementTree": 0,
    "Gang": 0,
    "DeletionCosts": 0,
}

# Where kube-scheduler 1.34's plugins serve. A file may enable them there, even if ours needs no such hook.
KUBE_SCHEDULER_POINTS = {
    "SchedulingGates": {"preEnqueue"},
    "PrioritySort": {"queueSort"},
    "NodeUnschedulable": {"filter"},
    "NodeName": {"filter"},
    "TaintToleration": {"filter", "preScore", "score"},
    "NodeAffinity": {"preFilter", "filter", "preScore", "score"},
    "NodePorts": {"preFilter", "filter"},
    "NodeResourcesFit": {"preFilter", "filter", "preScore", "score"},
    "VolumeRestrictions": {"preFilter", "filter"},
    "NodeVolumeLimits": {"preFilter", "filter"},
    "VolumeBinding": {"preFilter", "filter", "preScore", "score", "reserve", "preBind"},
    "VolumeZone": {"preFilter", "filter"},
    "PodTopologySpread": {"preFilter", "filter", "preScore", "score"},
    "InterPodAffinity": {"preFilter", "filter", "preScore", "score"},
    "DynamicResources": {"preEnqueue", "preFilter", "filter", "postFilter", "score", "reserve", "preBind"},
    "DefaultPreemption": {"preEnqueue", "postFilter"},
    "NodeResourcesBalancedAllocation": {"preScore", "score"},
    "ImageLocality": {"score"},
    "DefaultBinder": {"bind"},
}

# Autoscalers simulate these. The last is kube-scheduler's from 1.35.
NATIVE_PLUGINS = {*KUBE_SCHEDULER_POINTS, "NodeDeclaredFeatures"}

# A gate that is off removes any plugin of the same name from every profile.
FEATURE_GATES = {"StableScheduling": True, "ReplicaSharing": True}
