"""The compile cache, and the code that comes out of it."""

import gc
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np
import pytest
from support import ROOT

import identbox
from identbox.scenes.teapot.direct import raster
from identbox.scenes.teapot.direct.buffers import new_raster_buffers
from identbox.scenes.teapot.direct.compiler import Kernel

# One small kernel stands for all. Prints the first column that a point in column 21 can cover, and whether
# the kernel came from the cache.
PROBE = """
import numpy as np
from identbox.scenes.teapot.direct import compiler, raster
bounds = compiler.Kernel(raster.bounds)
boxes = np.repeat(np.float32([[21, 9, 1] * 2]), 8, axis=1)
window, _ = bounds(boxes, np.eye(4, dtype=np.float32), 64)
print(window[0], len(bounds.dispatcher.stats.cache_hits))
"""
# For a processor without AVX or fused multiply-add. Two tests share this build, since it is slow to compile.
SECOND_BUILD = {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}


def start(**variables):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}
    environment = {**inherited, **{name: str(value) for name, value in variables.items()}}
    return subprocess.Popen([sys.executable, "-c", PROBE], env=environment, stdout=subprocess.PIPE, text=True)


def finish(process):
    output, _ = process.communicate(timeout=300)
    assert process.returncode == 0
    return tuple(map(int, output.split()))


@pytest.mark.slow
def test_properties_hold_with_bounds_checks():
    command = [sys.executable, "-m", "pytest", "-q", "-n0", "-p", "no:cacheprovider", "test_properties.py"]
    result = subprocess.run(
        command, cwd=Path(__file__).parent, env=os.environ | SECOND_BUILD, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert "skipped" not in result.stdout


@pytest.mark.slow
def test_another_processor_renders_the_same_bits():
    script = "import identbox, numpy; numpy.savez('other.npz', **identbox.stream('two_objects', n=8)[:])"
    subprocess.run([sys.executable, "-c", script], env=os.environ | SECOND_BUILD, check=True)
    other, own = np.load("other.npz"), identbox.stream("two_objects", n=8)[:]
    for name in ("images", "masks", "depth"):
        np.testing.assert_array_equal(other[name], own[name])


@pytest.mark.slow
def test_workers_that_compile_at_once_leave_a_cache_that_works(tmp_path):
    workers = [start(XDG_CACHE_HOME=tmp_path) for _ in range(3)]
    assert [finish(worker)[0] for worker in workers] == [20] * 3
    assert finish(start(XDG_CACHE_HOME=tmp_path)) == (20, 1)
    assert finish(start(XDG_CACHE_HOME=tmp_path, NUMBA_BOUNDSCHECK=1)) == (20, 0)


@pytest.mark.slow
def test_an_edit_to_a_callee_is_noticed_and_the_install_is_not_written_to(tmp_path):
    for folder in ("identbox", "blender_scenes"):
        shutil.copytree(ROOT / folder, tmp_path / folder, ignore=shutil.ignore_patterns("__pycache__"))
    installed = set((tmp_path / "identbox").rglob("*"))
    variables = {"XDG_CACHE_HOME": tmp_path / "cache", "PYTHONPATH": tmp_path, "PYTHONDONTWRITEBYTECODE": 1}
    assert finish(start(**variables)) == (20, 0)
    callee = tmp_path / "identbox/scenes/teapot/direct/vectors.py"
    source = callee.read_text(encoding="utf-8")
    callee.write_text(source.replace("minimum(maximum(x, low), high)", "lanes(high)"), encoding="utf-8")
    assert finish(start(**variables)) == (64, 0)
    assert set((tmp_path / "identbox").rglob("*")) == installed


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "getuid"), reason="the temporary folder is used on POSIX only")
def test_without_a_home_the_cache_is_a_private_temporary_folder_or_none(tmp_path):
    (tmp_path / "file").touch()  # nothing can be made below a file, not even by root
    variables = {"XDG_CACHE_HOME": tmp_path / "file", "TMPDIR": tmp_path}
    assert [finish(start(**variables)) for _ in range(2)] == [(20, 0), (20, 1)]
    (tmp_path / f"identbox-kernels-{os.getuid()}").chmod(0o777)
    assert finish(start(**variables)) == (20, 0)


def test_compiling_leaves_numba_and_the_collector_as_they_were():
    def half(number):
        return number / 2

    before = numba.config.OPT, numba.config.CACHE_DIR
    assert Kernel(half)(3.0) == 1.5
    assert (numba.config.OPT, numba.config.CACHE_DIR, gc.isenabled()) == (*before, True)


def test_the_raster_has_no_masked_store():
    """They are very slow on AMD's processors, and LLVM makes them unasked."""
    table, buffers = np.zeros((1, 4), np.float32), new_raster_buffers(8)
    view = raster.MeshView(table, table, table, table, 0, True)
    samples = raster.Samples(buffers.samples, buffers.offsets, (0, 0, 8, 8))
    signature = tuple(map(numba.typeof, (view, samples, buffers.space)))
    compiled = numba.njit(signature, error_model="numpy")(raster.rasterise)
    assert "maskmov" not in compiled.inspect_asm(signature)


def test_the_package_alone_does_not_load_numba():
    code = (
        "import sys, identbox.scenes.teapot.direct as d; print(d.VERSION.isdigit(), 'numba' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["True", "False"]
