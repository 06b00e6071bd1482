"""Imports the files given with `--plugin`."""

import hashlib
import os
import sys
import traceback
from pathlib import Path
from types import ModuleType

from moorage.framework.config.errors import ConfigError
from moorage.framework.plugin import Plugin


def plugins_in(path: Path) -> list[type[Plugin]]:
    """The plugins that the file defines, in its order. A class whose name starts with `_` is only a base."""
    module = _import(path)
    plugins = [
        value
        for value in vars(module).values()
        if isinstance(value, type) and issubclass(value, Plugin) and value.__module__ == module.__name__
        if not value.__name__.startswith("_")
    ]
    if not plugins:
        raise ConfigError(f"{path}: defines no plugin; write a subclass of moorage.Plugin in it")
    return list(dict.fromkeys(plugins))


def _import(path: Path) -> ModuleType:
    try:
        source = path.read_bytes()
    except OSError as error:
        raise ConfigError(f"{path}: cannot be read: {error.strerror}") from None
    # A name of its own, and the last place on the path, so that a `queue.py` shadows nothing.
    location = path.resolve()
    module = ModuleType(f"moorage_plugin_{hashlib.sha256(os.fsencode(location)).hexdigest()[:12]}")
    module.__file__ = str(location)
    sys.modules[module.__name__] = module
    if str(location.parent) not in sys.path:
        sys.path.append(str(location.parent))
    try:
        exec(compile(source, location, "exec", dont_inherit=True), vars(module))
    except (Exception, SystemExit) as error:
        raise ConfigError(_describe(error, path)) from None
    return module


def _describe(error: BaseException, path: Path) -> str:
    location = str(path.resolve())
    frames = traceback.extract_tb(error.__traceback__)
    lines = [frame.lineno for frame in frames if frame.filename == location]
    cause = str(error)
    if isinstance(error, SyntaxError) and error.filename == location:
        lines, cause = [error.lineno], error.msg
    where = f"{path}, line {lines[-1]}" if lines and lines[-1] else str(path)
    return f"{where}: does not import: {type(error).__name__}: {cause}"
