"""Numba's options, and a cache of compiled kernels that workers can share and that is never stale.

Numba notices an edit only to the file that holds a cached function, and its index can pair one
variant's key with another's code when two processes write at once. So the kernels are cached in a folder
named by all that their code depends on, and each has one signature: concurrent writers then write the same
thing, and Numba replaces each file atomically.
"""

import gc
import hashlib
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from operator import attrgetter
from pathlib import Path
from typing import Any

import llvmlite.binding
import numba
import platformdirs
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import register_jitable

from identbox.common.progress import notify
from identbox.scenes.teapot.direct import COMPILING_NOTICE
from identbox.scenes.teapot.stage import stage

_PACKAGE = Path(__file__).parent
# Kernels allocate nothing, so they need no reference counts, which would cost an atomic a call.
_OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
# The kernels are vector code as written, so LLVM's higher levels only take longer.
_OPTIMISATION = type(numba.config.OPT)(1)


# For the benchmark, which times each.
SUBROUTINES: list[Callable[..., Any]] = []


def subroutine(function: Callable[..., Any]) -> Any:
    """Compile a function that only kernels call."""
    SUBROUTINES.append(function)
    # Unlike `njit`, this does not compile it again for each constant that it is called with.
    return register_jitable(**_OPTIONS)(function)


def inline(function: Callable[..., Any]) -> Any:
    """Compile a helper into its callers. Use it where branches or loops rule out `@formula`."""
    return register_jitable(forceinline=True, **_OPTIONS)(function)


class Kernel:
    """A compiled function that Python calls, always with the same argument types. It is cached on disk."""

    def __init__(self, function: Callable[..., Any], cached: bool = True) -> None:
        folder = _cache_folder() if cached else None
        with _numba_settings(CACHE_DIR=str(folder)):
            self.dispatcher = numba.njit(cache=folder is not None, **_OPTIONS)(function)
        if folder:
            self.dispatcher._cache.load_overload = partial(_load_without_refresh, self.dispatcher._cache)
        self.run = self._first_run

    __call__: Any = property(attrgetter("run"))  # unlike a method, this costs no Python frame

    def _first_run(self, *arguments: Any) -> Any:
        with global_compiler_lock, _numba_settings(OPT=_OPTIMISATION, LOOP_VECTORIZE=False), _gc_paused():
            compiled = self.dispatcher.compile(tuple(map(numba.typeof, arguments)))
        # Checking the types of named tuples takes as long as a small kernel, so only runs with bounds checks
        # do it.
        self.run = self.dispatcher if numba.config.BOUNDSCHECK else compiled
        return self.run(*arguments)


kernel = Kernel


def _load_without_refresh(kernel_cache: Any, signature: Any, context: Any) -> Any:
    """Return a kernel from Numba's cache, or None.

    Numba would first import all of its own implementations and SciPy's BLAS. That takes a quarter of a
    second, and compiled kernels need none of it.
    """
    with suppress(PermissionError):  # on Windows, while another process replaces the file
        return kernel_cache._load_overload(signature, context)
    return None


@contextmanager
def _numba_settings(**values: Any) -> Iterator[None]:
    """Change Numba's configuration temporarily, so that the user's own functions keep the user's settings."""
    previous = {name: getattr(numba.config, name) for name in values}
    vars(numba.config).update(values)
    try:
        yield
    finally:
        vars(numba.config).update(previous)


@contextmanager
def _gc_paused() -> Iterator[None]:
    """Pause garbage collection, which would take a tenth of the compiler's time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@cache
def _cache_folder() -> Path | None:
    """Return the cache folder for this source and machine.

    Return None if no folder is writable. Every process then compiles for itself.
    """
    sources = [path.read_bytes() for path in sorted(_PACKAGE.glob("*.py"))]
    key = hashlib.sha256(repr((_build_key(), sources)).encode()).hexdigest()
    for root in _cache_roots():
        folder = root / key[:16]
        try:
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
        except OSError:
            continue
        if not any(folder.iterdir()):
            notify(COMPILING_NOTICE)
        return folder
    return None


def _cache_roots() -> Iterator[Path]:
    if numba.config.CACHE_DIR:
        yield Path(numba.config.CACHE_DIR) / "identbox"
    if (home := platformdirs.user_cache_path("identbox", appauthor=False)).is_absolute():
        yield home / "kernels"
    # For containers and cluster nodes without a writable home, where each worker would compile anew.
    if hasattr(os, "getuid"):
        try:
            private = Path(tempfile.gettempdir()) / f"identbox-kernels-{os.getuid()}"
            private.mkdir(mode=0o700, exist_ok=True)
            status = private.lstat()
        except OSError:
            return
        # A cache holds code, so a folder that someone else can write to will not do.
        if status.st_uid == os.getuid() and not status.st_mode & 0o022:
            yield private


@cache
def _build_key() -> str:
    """Return everything besides the source on which the compiled code depends.

    That includes the stage's numbers, which are compiled in as constants.
    """
    config = numba.config
    try:
        features = llvmlite.binding.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM cannot list them on every platform
        features = ""
    processor = (llvmlite.binding.get_host_cpu_name(), features, config.CPU_NAME, config.CPU_FEATURES)
    return repr((sys.version, numba.__version__, bool(config.BOUNDSCHECK), config.OPT, processor, stage()))
