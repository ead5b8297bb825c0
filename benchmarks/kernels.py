"""Where the direct renderer's time goes, stage by stage, on random poses."""

import inspect
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from types import ModuleType
from typing import Any, NamedTuple
from unittest import mock

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils

from benchmarks.measuring import Benchmark, Row
from identbox.scenes.teapot.direct import pipeline
from identbox.scenes.teapot.direct.compiler import SUBROUTINES, Kernel, inline
from identbox.scenes.teapot.direct.formulas import Value, builder, formula
from identbox.scenes.teapot.direct.renderer import DirectRenderer
from identbox.scenes.teapot.factors import EXTRA_FACTORS
from identbox.scenes.teapot.scene import TeapotScene
from identbox.scenes.teapot.state import MATERIALS

ROUNDS, BATCH, IMAGES = 8, 10, 100
RESOLUTIONS = (224, 64)
WORD = ir.IntType(64)


class Case(NamedTuple):
    renderer: DirectRenderer
    material: str
    poses: np.ndarray


@formula
def cycles() -> int:
    """Read the processor's cycle counter. This needs x86."""
    counter = cgutils.get_or_insert_function(
        builder().module, ir.FunctionType(WORD, []), "llvm.readcyclecounter"
    )
    return Value(numba.int64, builder().call(counter, []))


def clocked(stage: Callable[..., Any], total: np.ndarray) -> Callable[..., Any]:
    """Return a stage that also adds its cycles to `total`, which has one element."""

    @formula
    def count(elapsed: int) -> None:
        address = builder().inttoptr(WORD(total.ctypes.data), WORD.as_pointer())
        builder().store(builder().add(builder().load(address), elapsed.code), address)

    @inline
    def timed(*arguments: Any) -> Any:
        start = cycles()
        result = stage(*arguments)
        count(cycles() - start)
        return result

    return timed


class Profiler:
    """A version of the pipeline with a clock on each stage."""

    def __init__(self, case: Case) -> None:
        modules = [each for each in vars(pipeline).values() if isinstance(each, ModuleType)]
        found = [
            (module, stage)
            for module in modules
            for stage in SUBROUTINES
            if inspect.getmodule(stage) is module
        ]
        self._names = [f"`{module.__name__.rpartition('.')[2]}.{stage.__name__}`" for module, stage in found]
        self._cycles = np.zeros((len(found), 1), np.int64)
        self._draw = Kernel(pipeline.draw.dispatcher.py_func, cached=False)
        with ExitStack() as patches:
            for (module, stage), total in zip(found, self._cycles, strict=True):
                patches.enter_context(mock.patch.object(module, stage.__name__, clocked(stage, total)))
            self._observe(case, case.poses[:1])
        read = numba.njit(lambda: cycles())
        first, began = read(), time.perf_counter()
        time.sleep(0.2)
        self._cycle_seconds = (time.perf_counter() - began) / (read() - first)

    def _observe(self, case: Case, poses: np.ndarray) -> None:
        with mock.patch.object(pipeline, "draw", self._draw):
            case.renderer.observe(poses, case.material)

    def measure(self, case: Case, poses: np.ndarray) -> dict[str, float]:
        """Return the seconds of each stage, of Python and of the whole, for one batch."""
        self._cycles.fill(0)
        start = time.perf_counter()
        self._observe(case, poses)
        total, seconds = time.perf_counter() - start, self._cycles[:, 0] * self._cycle_seconds
        return dict(zip(self._names, seconds, strict=True)) | {
            "Python": total - seconds.sum(),
            "total": total,
        }


def profile(cases: dict[str, Case]) -> dict[str, dict[str, float]]:
    """Return the milliseconds an image. The cases take turns, and the fastest round of each batch counts."""
    profiler, fastest = Profiler(next(iter(cases.values()))), {}
    for title, case in list(cases.items()) * ROUNDS:
        for start in range(0, len(case.poses), BATCH):
            seconds = profiler.measure(case, case.poses[start : start + BATCH])
            if (title, start) not in fastest or seconds["total"] < fastest[title, start]["total"]:
                fastest[title, start] = seconds
    columns: dict[str, dict[str, float]] = {title: dict.fromkeys(seconds, 0.0) for title in cases}
    for (title, _), seconds in fastest.items():
        for row, value in seconds.items():
            columns[title][row] += 1000 * value / len(cases[title].poses)
    return columns


def stages(benchmark: Benchmark) -> Iterator[Row]:
    """Profile the direct renderer, in milliseconds an image."""
    names = [factor.name for factor in TeapotScene().factors]
    roaming = np.random.default_rng(0).uniform(-1, 1, (IMAGES, len(names)))
    resting = roaming * [name not in EXTRA_FACTORS for name in names]
    cases: dict[str, Case] = {}
    for resolution in RESOLUTIONS:
        renderer = DirectRenderer(TeapotScene(resolution))
        cases |= {f"{resolution}, {material}": Case(renderer, material, resting) for material in MATERIALS}
        cases[f"{resolution}, all factors"] = Case(renderer, MATERIALS[0], roaming)
    columns = profile(cases)
    yield "stage", *columns
    for row in next(iter(columns.values())):
        if max(cells := [column[row] for column in columns.values()]) >= 0.0005:
            yield row, *(f"{cell:.3f}" for cell in cells)
