"""The `extenders` of a configuration."""

import re
from dataclasses import dataclass
from urllib.parse import urlsplit

from moorage.framework.config import schema
from moorage.framework.config.duration import parse_duration
from moorage.framework.config.errors import FieldError
from moorage.model.pod import Pod

DEFAULT_TIMEOUT_SECONDS = 5
_EXTENDED_RESOURCE = re.compile(
    r"(?!requests\.)[a-z0-9]([-a-z0-9.]*[a-z0-9])?/[A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?"
)


@dataclass(frozen=True, eq=False)
class Extender:
    name: str  # Its URL, less any password.
    spec: schema.ExtenderSpec
    timeout: float

    def concerns(self, pod: Pod) -> bool:
        managed = {each.name for each in self.spec.managed_resources}
        resources = (each.resources for each in pod.spec.containers + pod.spec.init_containers)
        return not managed or any(
            not managed.isdisjoint([*each.requests, *each.limits]) for each in resources
        )


def resolve_extenders(written: tuple[schema.ExtenderSpec, ...]) -> list[Extender]:
    """In the order in which they are called: the ignorable ones last."""
    extenders, managed = [], set()
    for index, spec in enumerate(written):
        path = f"extenders[{index}]"
        if spec.prioritize_verb and spec.weight <= 0:
            raise FieldError(f"{path}.weight", "an extender with a prioritizeVerb needs a weight above 0")
        if spec.bind_verb and any(each.bind_verb for each in written[:index]):
            raise FieldError(f"{path}.bindVerb", "only one extender may bind")
        for resource in spec.managed_resources:
            if not _EXTENDED_RESOURCE.fullmatch(resource.name) or "kubernetes.io/" in resource.name:
                raise FieldError(f"{path}.managedResources", f"{resource.name!r} is no extended resource")
            if resource.name in managed:
                raise FieldError(f"{path}.managedResources", f"{resource.name!r} is managed twice")
            managed.add(resource.name)
        timeout = parse_duration(spec.http_timeout, f"{path}.httpTimeout")
        extenders.append(
            Extender(_name(spec.url_prefix, path), spec, timeout if timeout > 0 else DEFAULT_TIMEOUT_SECONDS)
        )
    return sorted(extenders, key=lambda each: each.spec.ignorable)


def ignored_resources(extenders: list[Extender]) -> tuple[str, ...]:
    return tuple(
        each.name for one in extenders for each in one.spec.managed_resources if each.ignored_by_scheduler
    )


def _name(url: str, path: str) -> str:
    try:
        parts = urlsplit(url)
    except ValueError:
        raise FieldError(f"{path}.urlPrefix", "is not a URL") from None
    return f"extender {parts._replace(netloc=parts.netloc.rpartition('@')[2], query='').geturl()}"
