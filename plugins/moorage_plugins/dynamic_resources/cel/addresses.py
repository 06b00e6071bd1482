"""IP addresses, CIDR ranges and URLs. Each travels as the bytes of its text, so `string` and `==` work on it."""

import re
from collections.abc import Callable
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network
from urllib.parse import SplitResult, parse_qs, quote, unquote_to_bytes, urlsplit

from moorage_plugins.dynamic_resources.cel.signatures import Functions, accepts

_HOST = re.compile(r"(?:\[([^\]]*)\]|([^\[ \\^`{|}]*?))(?::([0-9]*))?")
_ESCAPED_PATH = re.compile(r"[\w\-.~!$&'()*+,;=:@\[\]%/]*", re.ASCII)


def _address(text: str | bytes) -> IPv4Address | IPv6Address:
    address = ip_address(text if isinstance(text, str) else text.decode())
    if isinstance(address, IPv6Address) and (address.scope_id or address.ipv4_mapped):
        raise ValueError(f"{text!r} has a zone, or is an IPv4 address mapped to IPv6")
    return address


def _ip(text: str) -> bytes:
    return str(_address(text)).encode()


def _cidr(text: str) -> bytes:
    host, _, length = text.partition("/")
    address = _address(host)
    if not re.fullmatch("0|[1-9][0-9]{0,2}", length) or int(length) > address.max_prefixlen:
        raise ValueError(f"{text!r} is not a CIDR range")
    return f"{address}/{length}".encode()


def _network(value: bytes) -> IPv4Network | IPv6Network:
    """A single address is a range of one."""
    return ip_network(value.decode(), strict=False)


def _contains(outer: bytes, inner: bytes) -> bool:
    large, small = _network(outer), _network(inner)
    return large.version == small.version and large.prefixlen <= small.prefixlen and small[0] in large


def _is_link_local_multicast(value: bytes) -> bool:
    packed = _address(value).packed
    return packed[:3] == b"\xe0\0\0" if len(packed) == 4 else packed[0] == 0xFF and packed[1] & 0x0F == 2


def _is_global_unicast(value: bytes) -> bool:
    address = _address(value)
    is_special = (
        address.is_unspecified or address.is_loopback or address.is_multicast or address.is_link_local
    )
    return not is_special and value != b"255.255.255.255"


def _url(text: str) -> bytes:
    """An absolute URL, or an absolute path."""
    parts = urlsplit(text)
    is_garbled = re.search(r"[\x00-\x1f\x7f]|^ ", text) or re.search("%(?![0-9A-Fa-f]{2})", parts.path)
    if is_garbled or not (parts.scheme or text.startswith("/")):
        raise ValueError(f"{text!r} is not a URL")
    _host(parts)
    return text.encode()


def _host(parts: SplitResult) -> re.Match[str]:
    form = _HOST.fullmatch(parts.netloc.rpartition("@")[2])
    if form is None or ":" in (form[2] or ""):
        raise ValueError(f"{parts.netloc!r} is not a host with a port")
    return form


def _escaped_path(parts: SplitResult) -> str:
    path = parts.path if parts.path.startswith("/") else ""
    return path if _ESCAPED_PATH.fullmatch(path) else quote(unquote_to_bytes(path), safe="$&+,/:;=@")


def _query(parts: SplitResult) -> dict[str, list[str]]:
    sound = (each for each in parts.query.split("&") if not re.search(";|%(?![0-9A-Fa-f]{2})", each))
    return parse_qs("&".join(sound), keep_blank_values=True)


def _of_url(read: Callable[[SplitResult], object]) -> Callable[[bytes], object]:
    return lambda value: read(urlsplit(value.decode()))


FUNCTIONS: Functions = [
    ("ip", "STRING BYTES", _ip),
    ("isIP", "STRING BOOL", accepts(_ip)),
    ("ip.isCanonical", "STRING BOOL", lambda text: _ip(text) == text.encode()),
    (".family", "BYTES INT", lambda a: _address(a).version),
    (".isUnspecified", "BYTES BOOL", lambda a: _address(a).is_unspecified),
    (".isLoopback", "BYTES BOOL", lambda a: _address(a).is_loopback),
    (".isLinkLocalUnicast", "BYTES BOOL", lambda a: _address(a).is_link_local),
    (".isLinkLocalMulticast", "BYTES BOOL", _is_link_local_multicast),
    (".isGlobalUnicast", "BYTES BOOL", _is_global_unicast),
    ("cidr", "STRING BYTES", _cidr),
    ("isCIDR", "STRING BOOL", accepts(_cidr)),
    (".containsIP", "BYTES BYTES BOOL", _contains),
    (".containsIP", "BYTES STRING BOOL", lambda a, text: _contains(a, _ip(text))),
    (".containsCIDR", "BYTES BYTES BOOL", _contains),
    (".containsCIDR", "BYTES STRING BOOL", lambda a, text: _contains(a, _cidr(text))),
    (".ip", "BYTES BYTES", lambda a: a.partition(b"/")[0]),
    (".masked", "BYTES BYTES", lambda a: str(_network(a)).encode()),
    (".prefixLength", "BYTES INT", lambda a: _network(a).prefixlen),
    ("url", "STRING BYTES", _url),
    ("isURL", "STRING BOOL", accepts(_url)),
    (".getScheme", "BYTES STRING", _of_url(lambda parts: parts.scheme)),
    (".getHost", "BYTES STRING", _of_url(lambda parts: _host(parts)[0])),
    (".getHostname", "BYTES STRING", _of_url(lambda parts: _host(parts)[1] or _host(parts)[2] or "")),
    (".getPort", "BYTES STRING", _of_url(lambda parts: _host(parts)[3] or "")),
    (".getEscapedPath", "BYTES STRING", _of_url(_escaped_path)),
    (".getQuery", "BYTES MAP", _of_url(_query)),
]
