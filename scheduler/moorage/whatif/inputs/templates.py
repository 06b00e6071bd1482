"""Whether a file's pod template is the one that runs. The server fills a stored one in, so equality cannot tell."""

from typing import Any

from moorage.model.pod import Pod
from moorage.model.quantity import thousandths
from moorage.model.workloads import WholeTemplate

_ANY = object()
# What the server, or `kubectl rollout restart`, adds to a template.
_FILLED_IN: dict[str, object] = {
    "schedulerName": "default-scheduler",
    "terminationGracePeriodSeconds": 30,
    "dnsPolicy": "ClusterFirst",
    "restartPolicy": "Always",
    "protocol": "TCP",
    "kubectl.kubernetes.io/restartedAt": _ANY,
    **dict.fromkeys(
        ("terminationMessagePath", "terminationMessagePolicy", "imagePullPolicy", "serviceAccount"), _ANY
    ),
    **dict.fromkeys(
        ("timeoutSeconds", "periodSeconds", "successThreshold", "failureThreshold", "scheme"), _ANY
    ),
    **dict.fromkeys(("defaultMode", "apiVersion", "divisor", "volumeMode", "expirationSeconds"), _ANY),
}
# The server drops a false or a 0 here. In any other field it differs from none.
_ZERO_IS_NONE = {
    *("hostNetwork", "hostPID", "hostIPC", "readOnly", "stdin", "stdinOnce", "tty"),
    *(
        "hostPort",
        "initialDelaySeconds",
        "timeoutSeconds",
        "periodSeconds",
        "successThreshold",
        "failureThreshold",
    ),
}
_AMOUNTS = ("requests", "limits", "overhead", "sizeLimit", "divisor")


def is_same_template(given: Any, stored: Any, name: str = "", parent: str = "") -> bool:
    if isinstance(given, dict) or isinstance(stored, dict):
        given, stored = (each if isinstance(each, dict) else {} for each in (given, stored))
        return all(
            is_same_template(given.get(key), stored.get(key), key, name)
            for key in given.keys() | stored.keys()
        )
    if isinstance(given, list) and isinstance(stored, list):
        return len(given) == len(stored) and all(map(is_same_template, given, stored))
    if _is_unset(given, name):
        return _is_unset(stored, name) or _FILLED_IN.get(name) in (_ANY, stored or _ANY)
    return bool(given == stored) or (
        (name in _AMOUNTS or parent in _AMOUNTS) and _is_same_amount(given, stored)
    )


def _is_unset(value: Any, name: str) -> bool:
    return not value and (name in _ZERO_IS_NONE or not isinstance(value, int))


def may_be_from(template: WholeTemplate, pod: Pod) -> bool:
    """For a workload of which no earlier version is given. Admission may have added to the pod, and not taken."""
    running = {each.name: each for each in pod.spec.containers}
    for container in template.spec.containers:
        there = running.get(container.name)
        if there is None or container.image not in ("", there.image):
            return False
        requests = there.resources.requests
        if not all(
            _is_same_amount(each, requests.get(name)) for name, each in container.resources.requests.items()
        ):
            return False
    return template.spec.node_selector.items() <= pod.spec.node_selector.items()


def _is_same_amount(one: Any, other: Any) -> bool:
    try:
        return thousandths(str(one)) == thousandths(str(other))
    except ValueError:
        return False
