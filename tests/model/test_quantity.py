import msgspec
import pytest

from moorage import Pod
from moorage.testing import pod


def requests(**asked):
    return msgspec.convert(pod("p", **asked), Pod).requests


@pytest.mark.parametrize(
    ("text", "size"),
    [
        ("1e3", 1000),
        ("129e6", 129_000_000),
        ("1E", 10**18),
        ("1k", 1000),
        ("1.5Gi", 1_610_612_736),
        ("0.1", 1),
        ("100m", 1),
        ("9007199254740993", 2**53 + 1),
        ("1e-999999999", 1),
        ("50E", 2**63 - 1),
        ("1e999999999", 2**63 - 1),
        ("3e00000000000", 3),
        ("3e-4294967296", 3),
        ("3e4294967299", 3000),
        ("1.5e4294967297", 15),
        pytest.param(f"3e{'0' * 5000}3", 3000, id="an exponent of 5,001 digits"),
    ],
)
def test_memory_is_exact_and_rounds_up_to_whole_bytes(text, size):
    assert requests(memory=text) == {"memory": size}


@pytest.mark.parametrize(
    ("text", "millicores"), [("0.1", 100), ("1.001", 1001), ("100u", 1), (".5", 500), ("2.", 2000)]
)
def test_cpu_is_in_millicores(text, millicores):
    assert requests(cpu=text) == {"cpu": millicores}


@pytest.mark.parametrize("text", ["1,5", "1 Gi", "1GB", "1K", "-1", "", "nan", "1e", "٣"])
def test_what_is_no_quantity_is_refused_by_name(text):
    with pytest.raises(ValueError, match=f"{text!r} is not a quantity"):
        requests(memory=text)
