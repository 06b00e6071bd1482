"""Returns an API server to an earlier set of objects, which is much quicker than starting another."""

from contextlib import suppress
from typing import NamedTuple

from moorage.testing.client import Client, Resource, concurrently
from moorage.testing.errors import ApiError
from moorage.testing.waiting import wait_for

_METADATA_ONLY = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"
# Deleting one of these strands what it contains.
_CONTAINERS = ("Namespace", "CustomResourceDefinition")


class StoredObject(NamedTuple):
    resource: Resource
    namespace: str | None
    name: str


def take_inventory(client: Client) -> set[StoredObject]:
    """Every object that a client could delete, of every kind."""

    def entries(resource: Resource) -> list[StoredObject]:
        try:
            items = client.request("GET", resource.path(), accept=_METADATA_ONLY)["items"] or []
        except ApiError as error:
            if error.status != 404:  # Discovery lags behind the deletion of a custom resource's definition.
                raise
            return []
        return [
            StoredObject(resource, item["metadata"].get("namespace"), item["metadata"]["name"])
            for item in items
        ]

    deletable = [resource for resource in client.discover() if {"list", "delete"} <= set(resource.verbs)]
    return {entry for found in concurrently(entries, deletable) for entry in found}


def delete_all_but(client: Client, kept: set[StoredObject]) -> None:
    def sweep() -> bool:
        extra = [entry for entry in take_inventory(client) - kept if not _is_the_servers_own(entry)]
        contents = [entry for entry in extra if entry.resource.kind not in _CONTAINERS]
        containers = [entry for entry in extra if entry.resource.kind in _CONTAINERS]
        for entries in (contents, containers):
            concurrently(lambda entry: _force_delete(client, entry), entries)
        return not extra

    wait_for(sweep, "the API server to be emptied", timeout=120)


def _is_the_servers_own(entry: StoredObject) -> bool:
    """The server makes these in the background, perhaps after the inventory, and would make them again."""
    return entry.namespace == "kube-system" and "apiserver" in entry.name


def _force_delete(client: Client, entry: StoredObject) -> None:
    """Does the work of the controllers that would lift finalizers, since they may not be running."""
    path = entry.resource.path(entry.namespace, entry.name)
    with suppress(ApiError):  # Gone already, or changed meanwhile: the next sweep tells which.
        left = client.request("DELETE", path, {"gracePeriodSeconds": 0, "propagationPolicy": "Background"})
        if entry.resource.kind == "Namespace":
            client.request("PUT", f"{path}/finalize", {**left, "spec": {"finalizers": []}})
        if left["metadata"].get("finalizers"):
            patch = {"metadata": {"finalizers": None}}
            client.request("PATCH", path, patch, content_type="application/merge-patch+json")
