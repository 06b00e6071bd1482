"""The last step."""

from moorage import Api, Node, Plugin, Pod


class DefaultBinder(Plugin):
    """Binds the pod through the API server."""

    async def bind(self, pod: Pod, node: Node, api: Api) -> None:
        await api.bind(pod)
