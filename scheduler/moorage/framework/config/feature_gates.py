"""Reads the `--feature-gates` flag."""

from moorage.framework.config.defaults import FEATURE_GATES
from moorage.framework.config.errors import ConfigError, unknown

_BOOLEANS = {"true": True, "t": True, "1": True, "false": False, "f": False, "0": False}


def parse_feature_gates(flag: str) -> dict[str, bool]:
    """The state of every known gate."""
    gates = dict(FEATURE_GATES)
    for setting in filter(str.strip, flag.split(",")):
        name, _, value = (part.strip() for part in setting.partition("="))
        if name not in gates:
            raise ConfigError(f"--feature-gates: {unknown('gate', name, gates)}")
        if value.lower() not in _BOOLEANS:
            raise ConfigError(f"--feature-gates: write {name}=true or {name}=false, not {setting!r}")
        gates[name] = _BOOLEANS[value.lower()]
    return gates
