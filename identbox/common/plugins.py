"""Finds scenes, dynamics, metrics and learners by their entry points, as the built-in ones register too.

A plug-in is imported only when it is asked for by name, so a broken one affects nothing else.
"""

import contextlib
import sys
from collections.abc import Iterator
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any, Literal

from identbox.common.errors import IdentboxError, InputError, suggest
from identbox.common.formatting import shorten

Kind = Literal["scene", "dynamics", "metric", "learner"]


class PluginError(IdentboxError):
    """An error for a plug-in that does not load, fails, or returns something wrong."""

    def __init__(self, kind: Kind, name: str, cause: str) -> None:
        super().__init__(kind, name, cause)

    def __str__(self) -> str:
        kind, name, cause = self.args
        return f"the {kind} '{name}' {cause}"


class NotInstalledError(InputError):
    """An error for a plug-in name that no installed package provides."""


@cache
def installed_plugins(kind: Kind) -> dict[str, list[EntryPoint]]:
    """Return the entry points of one kind by name, the built-in ones first.

    Another package cannot take over a built-in name.
    """
    found: dict[str, list[EntryPoint]] = {}
    group = f"identbox.{kind.removesuffix('s')}s"
    for entry in sorted(entry_points(group=group), key=lambda entry: not _is_built_in(entry)):
        providers = found.setdefault(entry.name, [])
        if not any(_is_built_in(other) or other.value == entry.value for other in providers):
            providers.append(entry)
    return found


def load_plugin(kind: Kind, name: str) -> Any:
    """Import and return the plug-in of that kind and name."""
    if name not in installed_plugins(kind):
        installed_plugins.cache_clear()  # a notebook may have installed it a moment ago
    if name not in installed_plugins(kind):
        raise NotInstalledError(
            f"unknown {kind} '{shorten(name)}'. {suggest(name, installed_plugins(kind))}\n"
            "  If it is a plug-in, install its package beside identbox."
        )
    entry, *others = installed_plugins(kind)[name]
    if others:
        packages = " and ".join(map(_package_label, (entry, *others)))
        raise PluginError(kind, name, f"is provided by {packages}.\n  Uninstall all but one of them.")
    try:
        return entry.load()
    except (Exception, SystemExit) as error:
        cause = (
            f"does not load from {entry.value} ({_describe_error(error)}).\n"
            f"  Fix or reinstall {_package_label(entry)}."
        )
        raise PluginError(kind, name, cause) from error


def registered_name(kind: Kind, cls: type) -> str:
    """Return the name of a class's entry point, or else a dotted name that no config can resolve."""
    for name, (entry, *_) in installed_plugins(kind).items():
        if entry.module in sys.modules or entry.module.split(".")[0] == cls.__module__.split(".")[0]:
            with contextlib.suppress(IdentboxError):
                if load_plugin(kind, name) is cls:
                    return name
    return f"{cls.__module__}.{cls.__qualname__}"


@contextlib.contextmanager
def wrap_plugin_errors(kind: Kind, name: str) -> Iterator[None]:
    """Turn any exception from a plug-in's code into a `PluginError` that names the plug-in and the line."""
    try:
        yield
    except IdentboxError:
        raise
    except (Exception, SystemExit) as error:
        raise PluginError(kind, name, f"failed{_plugin_location(error)}: {_describe_error(error)}") from error


def is_built_in(kind: Kind, name: str) -> bool:
    """Return whether identbox itself provides the plug-in."""
    return any(map(_is_built_in, installed_plugins(kind).get(name, ())))


def _is_built_in(entry: EntryPoint) -> bool:
    return entry.value.startswith("identbox.")


def _package_label(entry: EntryPoint) -> str:
    return f"the package '{entry.dist.name}'" if entry.dist else entry.value


def _describe_error(error: BaseException) -> str:
    return f"{type(error).__name__}: {shorten(error, 400)}".removesuffix(": ")


def _plugin_location(error: BaseException) -> str:
    """Return " at file:line" for the plug-in's own code.

    That is the deepest line in the first file outside identbox, so that a library that the plug-in calls is
    not blamed.
    """
    own, place, trace = None, "", error.__traceback__
    while trace:
        frame = trace.tb_frame
        if str(frame.f_globals.get("__name__")).partition(".")[0] not in ("identbox", "contextlib"):
            own = own or frame.f_code.co_filename
            place = f" at {own}:{trace.tb_lineno}" if frame.f_code.co_filename == own else place
        trace = trace.tb_next
    return place
