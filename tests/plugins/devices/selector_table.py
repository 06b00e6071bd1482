"""Selectors with Kubernetes' answer for one device. An end-to-end test holds kube-scheduler to the same table."""

from moorage.testing import node
from tests.plugins.devices.support import ATTRIBUTES, CAPACITY, DRIVER, GPU, ask, claim, gpus, user

DEVICE = {
    "attributes": {
        "numa": {"int": 1},
        "model": {"string": "A100-80"},
        "address": {"string": "10.1.2.3"},
        "firmware": {"version": "1.10.0-rc.2"},
        "pci.example.com/root": {"string": "r0"},
    },
    "capacity": {"memory": {"value": "80Gi"}, "share": {"value": "1500m"}},
}
MEMORY, MODEL, NUMA = f"{CAPACITY}.memory", f"{ATTRIBUTES}.model", f"{ATTRIBUTES}.numa"

MATCHING = [
    f"{MEMORY}.asApproximateFloat() > 1000",
    f"{NUMA} < 1.5 && 2u > 1 && 1e+3 >= 1000 && .5 < 1",
    "cel.bind(all, device.attributes, !has(all['other.com'].numa))",
    "cel.bind(d, device, d.capacity['other.com'].size() == 0)",
    "device.attributes['other' + '.com'].size() == 0",
    "// It's a comment.\n device.attributes['other.com'].size() == 0",
    "[device.attributes].all(each, each['other.com'].size() == 0)",
    "(true ? device.attributes : device.attributes)['other.com'].size() == 0",
    "device.attributes[?'other.com'].hasValue()",
    "device.attributes['other.com'].?numa.orValue(7) == 7",
    "device.attributes.other.size() == 0 && has(device.attributes.other)",
    "device.attributes.size() == 2 && 'pci.example.com' in device.attributes",
    f"{MEMORY}.isInteger() && {MEMORY} == quantity('81920Mi')",
    "quantity('1000m') == quantity('1') && quantity('1.5Gi') in [quantity('1536Mi')]",
    "quantity('1.5k').asInteger() == 1500 && quantity('1e3').isInteger()",
    "quantity('1').add(quantity('1k')).sub(2).asInteger() == 999",
    "sign(quantity('-1m')) == -1 && quantity('1Ki').compareTo(quantity('1k')) == 1",
    "isQuantity('Gi') && isQuantity('1.') && isQuantity('+.5')",
    "isSemver('1.0.0-0a') && isSemver('v1.02', true)",
    f"{ATTRIBUTES}.firmware.isLessThan(semver('1.10.0'))",
    f"sets.contains([0, 1, 2], [{NUMA}]) && sets.equivalent([1, 1], [1]) && sets.intersects(['a'], ['a', 'b'])",
    f"{MODEL}.find('[0-9]+') == '100' && {MODEL}.find('z') == ''",
    f"{MODEL}.find('(A)(1)') == 'A1'",
    f"{MODEL}.findAll('[0-9]+') == ['100', '80'] && {MODEL}.findAll('[0-9]+', 1) == ['100']",
    "'a1b2'.findAll('[0-9]', -1) == ['1', '2']",
    "'abc'.findAll('b*') == ['', 'b', '']",
    "[1, 2, 2].isSorted() && [0.5].isSorted()",
    "[1, 2].sum() == 3 && [0.5, 1.0].sum() == 1.5 && [duration('1s'), duration('2s')].sum() == duration('3s')",
    "[3, 1].min() == 1 && [0.5, 1.5].max() == 1.5 && [1u, 2u].max() + [1u].sum() == 3u",
    "[1, 2, 1].indexOf(1) == 0 && [1, 2, 1].lastIndexOf(1) == 2 && [1].indexOf(2) == -1",
    "'héllo'.indexOf('l') == 2 && 'héllo'.lastIndexOf('l') == 3 && 'hello'.indexOf('l', 3) == 3",
    f"cidr('10.0.0.0/8').containsIP({ATTRIBUTES}.address)",
    "ip('::1').isLoopback() && ip('::1').family() == 6 && string(ip('2001:DB8::0')) == '2001:db8::'",
    "ip('10.0.0.1').isGlobalUnicast() && ip('ff02::1').isLinkLocalMulticast() && ip.isCanonical('::1')",
    "cidr('10.1.2.3/8').masked() == cidr('10.0.0.0/8') && cidr('10.1.2.3/8').ip() == ip('10.1.2.3')",
    "cidr('10.0.0.0/8').containsCIDR('10.1.0.0/16') && cidr('::/0').prefixLength() == 0",
    "url('https://u@[::1]:80/a b').getHostname() == '::1' && url('/a b').getEscapedPath() == '/a%20b'",
    "url('https://a.com:80/?k=1&k=2').getQuery() == {'k': ['1', '2']} && url('s://a:80').getPort() == '80'",
    "[5, 6].all(i, v, v == i + 5) && {'a': 1}.exists(k, v, k == 'a' && v == 1)",
    f"{ATTRIBUTES}.existsOne(name, value, name == 'numa')",
    "[5, 6].transformList(i, v, i > 0, v + i) == [7]",
    "{'a': 1, 'b': 2}.transformMap(k, v, v > 1, [v]) == {'b': [2]}",
    "{'a': 1}.transformMapEntry(k, v, {v: k}) == {1: 'a'}",
    "optional.unwrap([optional.of(1), optional.none()]) == [1]",
    "'%d'.format([1]) == '1' && strings.quote('a').size() == 3",
]
NOT_MATCHING = [
    f"{MEMORY}.asApproximateFloat() < 1000",
    "'other.com' in device.attributes",
    "cel.bind(all, device.attributes, 'other.com' in all)",
    "quantity('1.0').isInteger()",
    "quantity('1000m').isInteger()",
    "quantity('1.5Gi').isInteger()",
    "quantity('1Pi').isInteger()",
    "quantity('500m').add(quantity('500m')).isInteger()",
    f"{CAPACITY}.share.isInteger()",
    "isQuantity('') || isQuantity('1K') || isQuantity('Ei')",
    "isSemver('1.0.0-01') || isSemver('1.0') || isSemver('1.0-rc', true)",
    f"sets.contains([0, 2], [{NUMA}])",
    "[2, 1].isSorted()",
    "isIP('01.2.3.4') || isIP('::ffff:1.2.3.4') || isIP('fe80::1%eth0')",
    "isCIDR('10.0.0.0') || isCIDR('10.0.0.0/33') || isCIDR('10.0.0.0/08')",
    "cidr('10.1.0.0/16').containsCIDR('10.0.0.0/8') || cidr('::/0').containsIP('1.2.3.4')",
    "isURL('a.com') || isURL('') || isURL('https://a:b')",
    "[5, 6].exists(i, v, i == v)",
]
FAILING = [
    f"{ATTRIBUTES}.absent == 1",
    "device.attributes['other.com'].numa == 1",
    f"cel.bind(gpu, {ATTRIBUTES}, gpu['absent'] == 1)",
    "quantity('1000m').asInteger() == 1",
    f"[1].filter(x, x > {NUMA}).min() == 1",
    f"ip({MODEL}).family() == 4",
    "[1, 2].transformMapEntry(i, v, {'same': v}).size() == 1",
    f"device.capacity['{DRIVER}'].absent.isInteger()",
]
ANSWERS = (
    dict.fromkeys(MATCHING, "matches") | dict.fromkeys(NOT_MATCHING, "no") | dict.fromkeys(FAILING, "fails")
)


def manifests(expressions):
    """Pod `pN` asks for a device by the Nth expression, and there is a device for each."""
    asking = [(claim(f"p{i}", ask(1, each)), user(f"p{i}")) for i, each in enumerate(expressions)]
    return [GPU, node("a"), gpus("a", *[DEVICE] * len(asking)), *(each for pair in asking for each in pair)]


def answer(node_name, message):
    if node_name:
        return "matches"
    return "fails" if "CEL runtime error" in message else "no" if "CEL" not in message else message
