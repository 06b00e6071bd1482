"""The library, set up with Kubernetes' functions. It is loaded at first use, so start-up does not pay for it."""

from functools import cache
from typing import Any

from moorage_plugins.dynamic_resources.cel import addresses, lists, quantities, versions

FUNCTIONS = [*quantities.FUNCTIONS, *versions.FUNCTIONS, *addresses.FUNCTIONS, *lists.FUNCTIONS]
_EXTENSIONS = "extensions: [{name: sets}, {name: regex}, {name: two-var-comprehensions}]"


def compiled(text: str) -> Any:
    """The API server has checked the types. The library's checker would refuse more, such as `1.5 > 1`."""
    return _environment().compile(text, disable_check=True)


@cache
def _environment() -> Any:
    from cel_expr_python import cel
    from cel_expr_python.ext import ext_bindings, ext_lists, ext_optional, ext_strings

    overloads: dict[str, list[cel.Overload]] = {}
    for name, types, body in FUNCTIONS:
        *parameters, result = (getattr(cel.Type, each) for each in types.split())
        overload = cel.Overload(f"{name} {types}", result, parameters, name.startswith("."), body)
        overloads.setdefault(name.lstrip("."), []).append(overload)
    return cel.NewEnv(
        config=cel.NewEnvConfigFromYaml(_EXTENSIONS),
        variables={"device": cel.Type.Map(cel.Type.STRING, cel.Type.DYN)},
        extensions=[
            ext_bindings.ExtBindings(),
            ext_lists.ExtLists(),
            ext_optional.ExtOptional(),
            ext_strings.ExtStrings(),
        ],
        functions=[cel.FunctionDecl(name, each) for name, each in overloads.items()],
    )
