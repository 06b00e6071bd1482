"""HTTP calls to extenders, in the form that kube-scheduler's have."""

import base64
import ssl
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec

from moorage.framework.config import ConfigError
from moorage.framework.config.extenders import Extender
from moorage.kube.tls import client_context, load_key_pair

if TYPE_CHECKING:
    import aiohttp

T = TypeVar("T")

MAX_REPLY_BYTES = 256 * 2**20  # A filter sends back the whole objects of the nodes that pass.


class ExtenderError(Exception):
    def __init__(self, message: str, *, in_doubt: bool = False) -> None:
        super().__init__(message)
        self.in_doubt = in_doubt  # The request may have been acted on, or may yet be.


class ExtenderClient:
    def __init__(self, extenders: Sequence[Extender]) -> None:
        self._tls = {each: _tls(each) for each in extenders}
        self._session: aiohttp.ClientSession | None = None
        if extenders:
            import_module("aiohttp")  # Now, or it would hold up the loop at the first call.

    async def close(self) -> None:
        if self._session:
            await self._session.close()

    async def post(self, extender: Extender, verb: str, request: dict[str, Any], reply: type[T]) -> T:
        import aiohttp  # It is slow to load, and most clusters have no extender.

        self._session = self._session or aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))
        tls, where = extender.spec.tls_config, f"{extender.name} failed at {verb}"
        try:
            async with self._session.post(
                f"{extender.spec.url_prefix.rstrip('/')}/{verb}",
                data=msgspec.json.encode(request),
                headers={"Content-Type": "application/json"},
                timeout=aiohttp.ClientTimeout(total=extender.timeout),
                ssl=self._tls[extender],
                server_hostname=(tls and tls.server_name) or None,
                allow_redirects=False,
            ) as response:
                if response.status != 200:
                    raise ExtenderError(
                        f"{where}: HTTP {response.status}", in_doubt=response.status in (502, 504)
                    )
                body = await _read(response, where)
        except (aiohttp.ClientConnectorError, aiohttp.InvalidURL, ValueError) as error:
            # The error itself quotes the URL, which may hold a password.
            cause = getattr(error, "os_error", None) or type(error).__name__
            raise ExtenderError(f"{where}: cannot connect: {cause}") from None
        except TimeoutError:
            raise ExtenderError(f"{where}: no answer within {extender.timeout:g} s", in_doubt=True) from None
        except aiohttp.ClientError as error:
            raise ExtenderError(f"{where}: {type(error).__name__}", in_doubt=True) from None
        try:
            return msgspec.json.decode(body, type=reply)
        except (msgspec.DecodeError, ValueError, RecursionError) as error:
            raise ExtenderError(f"{where}: its reply cannot be read: {error}", in_doubt=True) from None


async def _read(response: "aiohttp.ClientResponse", where: str) -> bytearray:
    body = bytearray()
    async for chunk in response.content.iter_any():
        body += chunk
        if len(body) > MAX_REPLY_BYTES:
            raise ExtenderError(f"{where}: its reply is over {MAX_REPLY_BYTES >> 20} MiB", in_doubt=True)
    return body


def _tls(extender: Extender) -> ssl.SSLContext | bool:
    """With no authority given, the system's are used. kube-scheduler would check nothing."""
    given = extender.spec.tls_config
    if given is None:
        return client_context(b"") if extender.spec.url_prefix.lower().startswith("https:") else True
    try:
        authority = _content(given.ca_data, given.ca_file) if given.ca_data or given.ca_file else b""
        if given.ca_file and not authority:
            raise ValueError(f"{given.ca_file} is empty")
        context = client_context(authority, insecure=given.insecure)
        if given.cert_data or given.cert_file:
            certificate = _content(given.cert_data, given.cert_file)
            load_key_pair(context, certificate, _content(given.key_data, given.key_file))
    except (OSError, ValueError) as error:
        raise ConfigError(f"{extender.name}: tlsConfig: {error}") from None
    return context


def _content(data: str, file: str) -> bytes:
    return base64.b64decode(data) if data else Path(file).read_bytes()
