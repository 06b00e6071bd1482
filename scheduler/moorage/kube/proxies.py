"""Which proxy leads to the API server. Python's own rules differ from kubectl's, and know no address ranges."""

import os
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

from yarl import URL


def proxy_for(server: URL, proxy_url: str) -> str | None:
    """Raises ValueError for one that cannot be used."""
    if proxy_url:
        return _checked("proxy-url", proxy_url)
    name, proxy = _variable(f"{server.scheme}_proxy")
    if not proxy or _is_exempt(server):
        return None
    return _checked(f"${name}", proxy if "://" in proxy else f"http://{proxy}")


def _variable(name: str) -> tuple[str, str]:
    name = name.upper() if os.environ.get(name.upper()) else name
    return name, os.environ.get(name, "")


def _is_exempt(server: URL) -> bool:
    host = server.raw_host or ""
    address = _address(host)
    if host == "localhost" or (address and address.is_loopback):
        return True
    entries = (entry.strip().lower() for entry in _variable("no_proxy")[1].split(","))
    return any(_covers(entry, host, server.port) for entry in entries if entry)


def _covers(entry: str, host: str, port: int | None) -> bool:
    if entry == "*":
        return True
    name, colon, only_port = entry.rpartition(":")
    if not colon or (":" in name and not name.endswith("]")):  # The colons of an IPv6 address.
        name, only_port = entry, ""
    if not name or only_port not in ("", str(port)):
        return False
    if address := _address(host):
        try:
            return address in ip_network(name.strip("[]"), strict=False)
        except ValueError:
            return False
    if name.startswith((".", "*.")):
        return host.endswith(name.removeprefix("*"))
    return host == name or host.endswith(f".{name}")


def _address(host: str) -> IPv4Address | IPv6Address | None:
    try:
        return ip_address(host)
    except ValueError:
        return None


def _checked(name: str, proxy: str) -> str:
    """Any error that a library raises about this URL would quote it, password and all."""
    if proxy.lower().startswith("socks"):
        raise ValueError(f"{name}: a SOCKS proxy is not supported; use an http or https proxy")
    try:
        url = URL(proxy)
        is_sound = url.scheme in ("http", "https") and url.host and "@" not in url.path_qs + url.fragment
        # Basic authentication carries Latin-1, with a colon between the user and the password.
        is_sound = is_sound and max(f"{url.user}{url.password}") <= "\xff" and ":" not in (url.user or "")
    except ValueError:
        is_sound = False
    if not is_sound:
        raise ValueError(
            f"{name} must be a URL such as http://user:password@host:3128, with odd characters escaped"
        )
    return proxy
