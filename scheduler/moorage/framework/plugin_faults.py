"""Mistakes in a plugin's class. Unnoticed, they would leave a rule unenforced or fail every attempt."""

import inspect
import sys
from collections.abc import Callable, Iterator
from difflib import get_close_matches
from functools import cache
from types import CodeType
from typing import Any

from moorage.framework.hooks import HOOKS, overrides
from moorage.framework.plugin import Plugin

# What a method may have been meant as, by its name in lower case and without underscores.
_MEANT = {hook.replace("_", ""): hook for hook in HOOKS} | {
    "less": "queue_sort",  # These two are kube-scheduler's.
    "eventstoregister": "events",
}


def _faults_of(plugin: type) -> tuple[str, ...]:
    """Each names the member and says how to mend it."""
    found = [*_misspelt_hooks(plugin), _init_fault(plugin), _weight_fault(plugin)]
    annotated = {name for base in plugin.__mro__ for name in inspect.get_annotations(base)}
    found += [_hook_fault(plugin, hook, annotated) for hook in HOOKS]
    return tuple(f"{plugin.__name__}.{fault}" for fault in found if fault)


# Tests load a configuration hundreds of times. As a decorator, mypy would not let it take a class.
faults_of: Callable[[type], tuple[str, ...]] = cache(_faults_of)


def _misspelt_hooks(plugin: type[Plugin]) -> Iterator[str]:
    """A method that is named almost like a hook is a helper if the plugin's own code uses it."""
    for name in dir(plugin):
        method = getattr(plugin, name, None)
        if name.startswith("_") or name in HOOKS or not (callable(method) and _function(method)):
            continue
        hook = _hook_meant(name)
        if hook and method != getattr(plugin, hook) and not _is_used(plugin, name):
            yield (
                f"{name} is no hook, and nothing calls it: write `{_header(hook)}`, "
                "or start its name with an underscore if it is a helper"
            )


def _hook_meant(name: str) -> str | None:
    plain = name.replace("_", "").lower()
    swapped = [each for each in _MEANT if sorted(each) == sorted(plain)]
    near = swapped or get_close_matches(plain, _MEANT, n=1, cutoff=0.8)
    return _MEANT[near[0]] if near else None


def _is_used(plugin: type[Plugin], name: str) -> bool:
    bases = [base for base in plugin.__mro__ if base not in Plugin.__mro__]
    modules = [sys.modules[base.__module__] for base in bases if base.__module__ in sys.modules]
    functions = (
        _function(value) for owner in (*bases, *modules) for key, value in vars(owner).items() if key != name
    )
    return any(_mentions(function.__code__, name) for function in functions if function)


def _mentions(code: CodeType, name: str) -> bool:
    inner = (each for each in code.co_consts if isinstance(each, CodeType))
    is_function = code.co_flags & inspect.CO_OPTIMIZED  # The body of a class names what it defines.
    return bool(is_function and name in code.co_names) or any(_mentions(each, name) for each in inner)


def _function(member: Any) -> Any:
    """The function inside a method of any sort, a property or a decorator. None for anything else."""
    inner = getattr(member, "fget", None) or getattr(member, "func", member)
    function = inspect.unwrap(inner) if callable(inner) or isinstance(inner, classmethod) else None
    return function if inspect.isfunction(function) else None


def _init_fault(plugin: type[Plugin]) -> str | None:
    if _is_async(plugin.__init__):
        return "__init__ must not be async: do what has to wait in `async def run(self, api)`"
    named = [
        each.name
        for each in list(inspect.signature(plugin.__init__).parameters.values())[1:]
        if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    ]
    if not named:
        return None
    return (
        f"__init__ must take no parameters, but takes {', '.join(named)}: write `def __init__(self)`. Arguments "
        "are annotated class attributes, such as `limit: int = 3`. They, self.cluster and self.scheduler are "
        "set before it runs"
    )


def _weight_fault(plugin: type[Plugin]) -> str | None:
    if type(plugin.weight) is int and plugin.weight >= 1:
        return None
    return f"weight must be a whole number of 1 or more, not {plugin.weight!r}"


def _hook_fault(plugin: type[Plugin], hook: str, annotated: set[str]) -> str | None:
    method = getattr(plugin, hook)
    if not callable(method) or hook in annotated:
        return f"{hook} has the name of a hook, but is no method: rename it, or write `{_header(hook)}`"
    if not overrides(plugin, hook):
        return None
    mend = f"write `{_header(hook)}`"
    if _is_async(method) and not _is_async(getattr(Plugin, hook)):
        return f"{hook} must not be async: {mend}, and fetch what it needs in `async def poll(self, api)`"
    if _is_async(getattr(Plugin, hook)) and not _is_async(method):
        return f"{hook} must be async: {mend}"
    written = inspect.getattr_static(plugin, hook)
    takes_self = hasattr(written, "__get__") and not isinstance(written, (classmethod, staticmethod))
    if takes_self and _is_class_method(hook):
        return f"{hook} is called on the class: {mend}"
    signature = inspect.signature(method)
    if not _accepts(signature, ["self"] * takes_self + _parameters(hook)):
        return f"{hook} takes ({', '.join(signature.parameters)}): {mend}"
    if "node" in _parameters(hook) and "nodes" in signature.parameters and f"{hook}_nodes" in HOOKS:
        return f"{hook} is given one node: {mend}, or `{_header(f'{hook}_nodes')}` for all at once"
    return None


def _accepts(signature: inspect.Signature, given: list[str]) -> bool:
    """Parameters may have any names, except each other's."""
    try:
        bound = signature.bind(*given)
    except TypeError:
        return False
    return all(name == value for name, value in bound.arguments.items() if name in given)


def _is_async(function: Callable[..., Any]) -> bool:
    layers = (function, inspect.unwrap(function))
    return any(inspect.iscoroutinefunction(each) or inspect.isasyncgenfunction(each) for each in layers)


def _is_class_method(hook: str) -> bool:
    return isinstance(vars(Plugin)[hook], classmethod)


@cache
def _parameters(hook: str) -> list[str]:
    return [name for name in inspect.signature(getattr(Plugin, hook)).parameters if name != "self"]


def _header(hook: str) -> str:
    if _is_class_method(hook):
        return f"@classmethod def {hook}({', '.join(['cls', *_parameters(hook)])})"
    keyword = "async def" if _is_async(getattr(Plugin, hook)) else "def"
    return f"{keyword} {hook}({', '.join(['self', *_parameters(hook)])})"
