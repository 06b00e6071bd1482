"""What a kubeconfig's user shows to the server, chosen among its fields as kubectl chooses."""

from base64 import b64encode
from datetime import datetime
from typing import NamedTuple
from urllib.parse import quote

from moorage.kube import exec_command
from moorage.kube.entries import AuthProvider, Cluster, User

Headers = tuple[tuple[str, str], ...]  # A name may repeat.


class Proof(NamedTuple):
    authorization: str
    certificate: bytes
    key: bytes
    expiry: datetime | None = None


async def prove(user: User, cluster: Cluster) -> Proof:
    token, (certificate, key) = user.bearer_token(), user.key_pair()
    if token and user.username:
        raise ValueError("a token and a username are both set; keep one")
    if user.auth_provider and user.exec:
        raise ValueError("auth-provider and exec are both set; keep one")
    if user.auth_provider and user.auth_provider.name != "oidc":
        raise ValueError(f"auth-provider {user.auth_provider.name!r} is not supported; use exec")
    if user.username:
        return Proof(
            f"Basic {b64encode(f'{user.username}:{user.password}'.encode()).decode()}", certificate, key
        )
    if user.auth_provider and not token:
        token = await _oidc_token(user.auth_provider)
    if token or certificate or not user.exec:
        return Proof(_bearer(token), certificate, key)
    issued = await exec_command.issue(user.exec, cluster)
    certificate, key = (
        (issued.client_certificate_data or "").encode(),
        (issued.client_key_data or "").encode(),
    )
    return Proof(_bearer(issued.token or ""), certificate, key, issued.expiration_timestamp)


def impersonation(user: User) -> Headers:
    fields = [("as-uid", "Uid", user.as_uid)] if user.as_uid else []
    fields += [("as-groups", "Group", group) for group in user.as_groups]
    for name, values in user.as_user_extra.items():
        fields += [("as-user-extra", f"Extra-{quote(name, safe='')}", value) for value in values]
    if user.as_user:
        fields.append(("as", "User", user.as_user))
    elif fields:
        raise ValueError(f"{fields[0][0]} needs `as`, the user to act as")
    for field, _, value in fields:
        if not value.isprintable():
            raise ValueError(f"{field} has a line break or another control character")
    return tuple((f"Impersonate-{name}", value) for _, name, value in fields)


def _bearer(token: str) -> str:
    token = " ".join(token.split())
    if not (token.isascii() and token.isprintable()):
        raise ValueError("the token has characters that no token has, such as a byte order mark")
    return token and f"Bearer {token}"


async def _oidc_token(provider: AuthProvider) -> str:
    # Importing this loads the whole generated client.
    from kubernetes_asyncio.config.kube_config import KubeConfigLoader

    only = {
        "context": {"cluster": "only", "user": "only"},
        "cluster": {},
        "user": {"auth-provider": {"name": provider.name, "config": provider.config}},
    }
    document = {f"{kind}s": [{"name": "only", kind: entry}] for kind, entry in only.items()}
    try:
        return (await KubeConfigLoader(document, "only")._load_oid_token()).removeprefix("Bearer ")
    except Exception as error:  # The library meets a malformed entry with any exception, and may quote it.
        raise ValueError(
            f"auth-provider: oidc has no valid id-token, and cannot get one ({type(error).__name__})"
        ) from None
