"""Which proxy the environment names. Nothing here connects."""

import pytest
from yarl import URL

from moorage.kube.proxies import proxy_for

PROXY = "http://proxy.invalid:3128"


@pytest.fixture(autouse=True)
def no_variables(monkeypatch):
    for name in ("https_proxy", "http_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)


@pytest.mark.parametrize("case", [str.upper, str.lower])
@pytest.mark.parametrize(
    ("host", "no_proxy", "is_used"),
    [
        ("api.example", "", True),
        ("localhost", "", False),
        ("127.0.0.2", "", False),
        ("[::1]", "", False),
        ("api.example", "other, *", False),
        ("api.example", "EXAMPLE", False),
        ("api.example", "ample", True),
        ("api.example", ".example", False),
        ("api.example", "*.example", False),
        ("api.example", ".api.example", True),
        ("api.example", "api.example:443", False),
        ("api.example:6443", "api.example:443", True),
        ("10.96.0.1", "other,10.96.0.0/12", False),
        ("10.96.0.1", "10.0.0.0/16,0.1,fd00::/8", True),
        ("10.96.0.1", "10.96.0.1:443", False),
        ("[fd00::1]", "fd00::/8", False),
        ("[fd00::1]", "fd00::1", False),
        ("[fd00::1]", "[fd00::1]:443", False),
        ("[fd00::1]", "[fd00::1]:80", True),
    ],
)
def test_the_proxy_is_used_but_for_loopback_and_what_is_listed(monkeypatch, case, host, no_proxy, is_used):
    monkeypatch.setenv(case("https_proxy"), PROXY)
    monkeypatch.setenv(case("no_proxy"), no_proxy)
    assert proxy_for(URL(f"https://{host}"), "") == (PROXY if is_used else None)


def test_a_socks_proxy_is_refused_by_the_variables_name(monkeypatch):
    monkeypatch.setenv("https_proxy", "socks5://proxy.invalid")
    with pytest.raises(ValueError, match=r"\$https_proxy: a SOCKS proxy"):
        proxy_for(URL("https://api.example"), "")
