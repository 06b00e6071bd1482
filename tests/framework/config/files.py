"""Configuration files and what becomes of them. An end-to-end test gives the same ones to kube-scheduler."""

HEADER = "apiVersion: kubescheduler.config.k8s.io/v1\nkind: KubeSchedulerConfiguration\n"


def top(text):
    return HEADER + text


def profile(text):
    return top(f"profiles: [{{{text}}}]")


def plugins(text):
    return profile(f"plugins: {{{text}}}")


def arguments(name, text):
    return profile(f"pluginConfig: [{{name: {name}, args: {{{text}}}}}]")


ACCEPTED = {
    "only the header": HEADER,
    "JSON with tabs": '{\n\t"apiVersion": "kubescheduler.config.k8s.io/v1",\n'
    '\t"kind": "KubeSchedulerConfiguration"\n}',
    "a second document": top("---\nkind: Other"),
    "nulls": top("leaderElection:\nprofiles:\n- plugins:\n    score:\n  pluginConfig:\nextenders:"),
    "no profiles and no extenders": top("profiles: []\nextenders: []"),
    "HAMi's extender": top(
        "extenders:\n- {urlPrefix: 'https://127.0.0.1:443', filterVerb: filter, bindVerb: bind, weight: 1,\n"
        "  nodeCacheCapable: true, httpTimeout: 30s, enableHTTPS: true, tlsConfig: {insecure: true},\n"
        "  managedResources: [{name: nvidia.com/gpu, ignoredByScheduler: true}, {name: nvidia.com/gpumem}]}"
    ),
    "TopoLVM's extender": top(
        "extenders:\n- {urlPrefix: 'http://127.0.0.1:9251', filterVerb: predicate, prioritizeVerb: prioritize,\n"
        "  nodeCacheCapable: false, weight: 1,\n"
        "  managedResources: [{name: topolvm.io/capacity, ignoredByScheduler: true}]}"
    ),
    "settings with no meaning here": top(
        "parallelism: 4\nenableProfiling: false\nenableContentionProfiling: false\n"
        "delayCacheUntilActive: true\nclientConnection: {contentType: application/json}"
    ),
    "a negative rate": top("clientConnection: {qps: -1}"),
    "a whole number with a point": top("percentageOfNodesToScore: 50.0"),
    "durations": top("leaderElection: {leaseDuration: 1m0.5s, renewDeadline: 0s, retryPeriod: 500ms}"),
    "wrong times for no election": top("leaderElection: {leaderElect: false, leaseDuration: 1s}"),
    "two profiles": top("profiles: [{schedulerName: a}, {schedulerName: b}]"),
    "an unknown plugin disabled": plugins("score: {disabled: [{name: SelectorSpread}]}"),
    "an unknown plugin configured": arguments("Elsewhere", "any: thing"),
    "arguments for a plugin with none": arguments("NodePorts", "any: thing"),
    "arguments with their own header": arguments(
        "NodeResourcesFit", "apiVersion: kubescheduler.config.k8s.io/v1, kind: NodeResourcesFitArgs"
    ),
    "null arguments": profile("pluginConfig: [{name: NodeResourcesFit, args: null}]"),
    "bin packing": arguments(
        "NodeResourcesFit", "scoringStrategy: {type: MostAllocated, resources: [{name: cpu, weight: 2}]}"
    ),
    "no scores": plugins("score: {disabled: [{name: '*'}]}"),
    "a weight at one point": plugins("score: {enabled: [{name: ImageLocality, weight: 7}]}"),
    "a default named without its weight": plugins("multiPoint: {enabled: [{name: TaintToleration}]}"),
    "a default named at score without its weight": plugins("score: {enabled: [{name: NodeAffinity}]}"),
    "a default moved to the end": plugins(
        "multiPoint: {disabled: [{name: TaintToleration}], enabled: [{name: TaintToleration, weight: 5}]}"
    ),
    "defaults moved to the front": plugins("filter: {enabled: [{name: NodePorts}, {name: NodeAffinity}]}"),
    "a default disabled and enabled at one point": plugins(
        "filter: {disabled: [{name: NodeName}], enabled: [{name: NodeName}, {name: NodePorts}]}"
    ),
    "a plugin at one point only": plugins(
        "multiPoint: {disabled: [{name: TaintToleration}]}, score: {enabled: [{name: TaintToleration}]}"
    ),
    "the least that works": plugins(
        "multiPoint: {disabled: [{name: '*'}], enabled: [{name: PrioritySort}, {name: DefaultBinder}]}"
    ),
    "built-ins at points of kube-scheduler's": plugins(
        "preScore: {enabled: [{name: TaintToleration}]}, reserve: {enabled: [{name: VolumeBinding}]},"
        "preEnqueue: {enabled: [{name: DefaultPreemption}]}"
    ),
}

# Each with a part of our message.
REFUSED = {
    "an extender that scores with no weight": (
        top("extenders: [{prioritizeVerb: p}]"),
        "needs a weight above 0",
    ),
    "two extenders that bind": (
        top("extenders: [{bindVerb: b}, {bindVerb: b}]"),
        "only one extender may bind",
    ),
    "an extender that manages CPU": (
        top("extenders: [{managedResources: [{name: cpu}]}]"),
        "is no extended resource",
    ),
    "a resource managed twice": (
        top("extenders: [{managedResources: [{name: a.io/b}, {name: a.io/b}]}]"),
        "managed twice",
    ),
    "an extender's misspelt key": (top("extenders: [{enableHttps: true}]"), "did you mean 'enableHTTPS'"),
    "an empty file": ("", "is empty"),
    "a list": ("- a", "holds no mapping"),
    "no kind": ("apiVersion: kubescheduler.config.k8s.io/v1", "kind: must be KubeSchedulerConfiguration"),
    "no version": ("kind: KubeSchedulerConfiguration", "apiVersion: must be kubescheduler.config.k8s.io/v1"),
    "a ConfigMap": ("apiVersion: v1\nkind: ConfigMap", "that is in its data"),
    "an older version": (HEADER.replace("v1", "v1beta3"), "change it to kubescheduler.config.k8s.io/v1"),
    "a misspelt field": (top("profile: []"), "unknown field 'profile'; did you mean 'profiles'?"),
    "a field in the wrong case": (top("Profiles: []"), "did you mean 'profiles'?"),
    "an unknown field that is null": (top("healthzBindAddress:"), "unknown field 'healthzBindAddress'"),
    "a repeated key": (top("parallelism: 1\nparallelism: 2"), "line 4: the key 'parallelism' appears twice"),
    "text for a number": (top("parallelism: '4'"), "parallelism: expected an integer, got text"),
    "no parallelism": (top("parallelism: 0"), "parallelism: expected an integer >= 1"),
    "a percentage over 100": (top("percentageOfNodesToScore: 101"), "expected an integer <= 100"),
    "a negative percentage": (
        profile("percentageOfNodesToScore: -1"),
        "profiles[0].percentageOfNodesToScore: expected an integer >= 0",
    ),
    "no backoff": (top("podInitialBackoffSeconds: 0"), "podInitialBackoffSeconds: expected an integer >= 1"),
    "a backoff above its limit": (top("podInitialBackoffSeconds: 11"), "podMaxBackoffSeconds: 10 is below"),
    "a negative burst": (top("clientConnection: {burst: -1}"), "clientConnection.burst"),
    "a duration with no unit": (top("leaderElection: {leaseDuration: '15'}"), "write it like 15s"),
    "a number for a duration": (top("leaderElection: {leaseDuration: 15}"), "leaderElection.leaseDuration"),
    "a short lease": (top("leaderElection: {leaseDuration: 10s}"), "10s must exceed renewDeadline, 10s"),
    "a negative retry period": (top("leaderElection: {retryPeriod: -1s}"), "retryPeriod: must be positive"),
    "an old lock": (top("leaderElection: {resourceLock: endpoints}"), "change 'endpoints' to 'leases'"),
    "an empty name": (profile("schedulerName: ''"), "profiles[0].schedulerName"),
    "two profiles, one nameless": (top("profiles: [{schedulerName: a}, {}]"), "profiles[1].schedulerName"),
    "two profiles of one name": (
        top("profiles: [{schedulerName: a}, {schedulerName: a}]"),
        "'a' is already the name of profiles[0]",
    ),
    "profiles with different queueSort fields": (
        top(
            "profiles: [{schedulerName: a},"
            " {schedulerName: b, plugins: {queueSort: {enabled: [{name: PrioritySort}]}}}]"
        ),
        "profiles[1].plugins.queueSort: all profiles share one queue",
    ),
    "a misspelt point": (plugins("scores: {}"), "unknown extension point 'scores'; did you mean 'score'?"),
    "a misspelt point that is null": (plugins("scores: null"), "did you mean 'score'?"),
    "a misspelt list": (
        plugins("score: {enable: []}"),
        "profiles[0].plugins.score: unknown field 'enable'; did you mean 'enabled'?",
    ),
    "a bare name for an entry": (
        plugins("score: {enabled: [NodeAffinity]}"),
        "profiles[0].plugins.score.enabled[0]: expected a mapping, got text",
    ),
    "a misspelt plugin": (
        plugins("filter: {enabled: [{name: NodeAfinity}]}"),
        "profiles[0].plugins.filter.enabled[0]: unknown plugin 'NodeAfinity'; did you mean 'NodeAffinity'?",
    ),
    "a negative weight": (plugins("score: {enabled: [{name: ImageLocality, weight: -2}]}"), "[0].weight"),
    "a star enabled": (plugins("multiPoint: {enabled: [{name: '*'}]}"), "unknown plugin '*'"),
    "a plugin at the wrong point": (plugins("score: {enabled: [{name: NodeName}]}"), "not serve at score"),
    "a plugin enabled twice": (
        plugins("filter: {enabled: [{name: NodeName}, {name: NodeName}]}"),
        "filter.enabled[1]: NodeName is already enabled",
    ),
    "a plugin enabled twice everywhere": (
        plugins("multiPoint: {enabled: [{name: NodeName}, {name: NodeName}]}"),
        "multiPoint.enabled[1]: NodeName is already enabled",
    ),
    "no queue sort": (plugins("queueSort: {disabled: [{name: '*'}]}"), "exactly one plugin must sort"),
    "no binder": (plugins("multiPoint: {disabled: [{name: DefaultBinder}]}"), "a plugin must bind pods"),
    "a plugin configured twice": (
        profile("pluginConfig: [{name: NodeAffinity, args: {}}, {name: NodeAffinity, args: {}}]"),
        "pluginConfig[1]: 'NodeAffinity' is already configured",
    ),
    "a misspelt argument": (arguments("NodeResourcesFit", "scoringStrateg: {}"), "mean 'scoringStrategy'?"),
    "a misspelt key deep in an argument": (
        arguments(
            "NodeAffinity", "addedAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {terms: []}}"
        ),
        "args.addedAffinity.requiredDuringSchedulingIgnoredDuringExecution: unknown field 'terms'",
    ),
    "another plugin's arguments": (
        arguments("NodeResourcesFit", "kind: NodeAffinityArgs"),
        "args.kind: change 'NodeAffinityArgs' to 'NodeResourcesFitArgs'",
    ),
    "arguments of an older version": (
        arguments("NodeResourcesFit", "apiVersion: kubescheduler.config.k8s.io/v1beta3"),
        "args.apiVersion: change",
    ),
}
