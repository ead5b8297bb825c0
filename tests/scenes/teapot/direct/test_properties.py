"""What holds for every pose. test_compiler.py runs this file again with bounds checks."""

import math
import sys
from dataclasses import replace

import numba
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scenes.teapot.direct.stagings import (
    GROUND,
    MESHES,
    SPOT,
    STAGINGS,
    Painter,
    cube,
    make_object,
    make_state,
)

from identbox.common.errors import InputError
from identbox.scenes.teapot.direct import pipeline, raster
from identbox.scenes.teapot.direct.compiler import Kernel
from identbox.scenes.teapot.direct.renderer import DirectRenderer
from identbox.scenes.teapot.meshes import Mesh
from identbox.scenes.teapot.scene import TeapotScene
from identbox.scenes.teapot.stage import stage
from identbox.scenes.teapot.state import MATERIALS, Viewpoint

LANDMARKS = [
    (0, 0, 2),
    (0, 0, GROUND),
    SPOT,
    Viewpoint().location,
    tuple(stage().area_light.location),
]

offsets = st.one_of(st.just(0.0), st.floats(-3, 3))
near_a_landmark = st.builds(lambda at, *by: tuple(np.add(at, by)), st.sampled_from(LANDMARKS), *[offsets] * 3)
locations = st.one_of(near_a_landmark, near_a_landmark, st.tuples(*[st.floats(-1e300, 1e300)] * 3))
angles = st.one_of(st.sampled_from([0, math.pi / 4, math.pi / 2]), st.floats(-math.pi, math.pi))
things = st.builds(
    make_object,
    st.sampled_from(list(MESHES)),
    locations,
    st.tuples(angles, angles, angles),
    st.sampled_from(MATERIALS),
)
sizes = st.one_of(st.just(1.0), st.floats(0.01, 10))
things = st.builds(replace, things, size=sizes, roughness=st.floats(0.25, 1.65))
viewpoints = st.one_of(
    st.just(Viewpoint()),
    st.builds(Viewpoint, st.floats(-180, 180), st.floats(-2, 90), st.floats(0.01, 10)),
)
states = st.builds(
    lambda objects, viewpoint: replace(make_state(*objects), viewpoint=viewpoint),
    st.lists(things, min_size=1, max_size=3),
    viewpoints,
)


@pytest.fixture(scope="module", params=[33, 100])
def paint(request):
    return Painter(request.param)


@pytest.fixture(scope="module")
def renderer():
    return DirectRenderer(TeapotScene())


def poses(count):
    return np.random.default_rng(1).uniform(-1, 1, (count, 16))


@pytest.mark.slow
@settings(max_examples=120)
@given(state=states)
def test_any_staging_renders_and_leaves_nothing_behind(paint, state):
    before = paint(STAGINGS["intersecting"])
    bare = paint(replace(state, objects=()))
    frame = paint(state)
    ground = frame["masks"] == 0
    assert frame["masks"].max() <= len(state.objects)
    np.testing.assert_array_equal(frame["depth"][ground], bare["depth"][ground])
    assert np.isfinite(frame["depth"]).all() and (frame["depth"][~ground] > 0).all()
    assert ((frame["depth"] <= bare["depth"]) | (bare["depth"] == 0)).all()
    np.testing.assert_equal(paint(STAGINGS["intersecting"]), before)


@given(mesh=st.sampled_from(list(MESHES)), euler=st.tuples(angles, angles, angles), x=st.floats(-2, 2))
def test_a_buried_object_changes_nothing(paint, mesh, euler, x):
    state = make_state(make_object(mesh, (x, 0, GROUND - 4), euler))
    np.testing.assert_equal(paint(state), paint(replace(state, objects=())))


@given(euler=st.tuples(angles, angles, angles), height=st.floats(GROUND - 1, 8))
def test_shadows_end_where_they_should(paint, euler, height):
    """An outline with a gap would leave a dark streak up to the frame's right edge."""
    state = make_state(make_object("teapot", (0, -1, height), euler), target=(0, -3, 0))
    lit, shaded = paint(replace(state, objects=()))["images"], paint(state)["images"]
    # Only the area light's shadow can reach that far, and the sun outshines it there.
    assert (shaded[:, -1] >= 0.9 * lit[:, -1]).all()


def test_a_box_around_the_camera_is_dark_inside():
    state = make_state(replace(make_object("cube", Viewpoint().location), mesh=0))
    frame = Painter(40, meshes=(cube(0.7),))(state)
    assert (frame["masks"] == 1).all()
    assert not frame["images"].any()


def test_the_largest_frame():
    frame = Painter(1024)(STAGINGS["through_the_ground"])
    assert set(np.unique(frame["masks"])) == {0, 1, 2}


@pytest.mark.parametrize("material", MATERIALS)
def test_an_image_depends_on_its_factors_alone(renderer, material):
    material, factors = material, poses(12)
    together = renderer.observe(factors, material)["images"]
    backwards = DirectRenderer(TeapotScene()).observe(factors[::-1], material)["images"]
    np.testing.assert_array_equal(together, backwards[::-1])


@pytest.mark.slow
@pytest.mark.parametrize("material", MATERIALS)
@pytest.mark.parametrize("factor", range(16))
def test_a_small_step_shows_and_is_small(renderer, material, factor):
    factors, step = poses(6) * 0.9, np.eye(16)[factor]
    start, near, far = (
        renderer.observe(factors + size * step, material)["images"] for size in (0, 0.01, 0.1)
    )
    small, large = (np.abs(images.astype(int) - start).sum(axis=(1, 2, 3)) for images in (near, far))
    assert (small > 0).all()
    assert (small < large / 2).all()


def test_every_corner_of_the_default_ranges_shows_the_teapot():
    paint, scene = Painter(48), TeapotScene()
    for corner in np.ndindex(2, 2, 2):
        state = scene.state([*(2 * np.array(corner) - 1), *poses(1)[0, 3:10], *[0] * 6])
        assert paint(state)["masks"].sum() > 30


def test_an_interrupted_image_does_not_mark_the_next(renderer, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    expected = DirectRenderer(TeapotScene()).observe(-poses(1))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(pipeline, "draw", interrupt)
        renderer.observe(-poses(1))
    np.testing.assert_equal(renderer.observe(-poses(1)), expected)


@pytest.mark.parametrize("objects", [1, 2])
def test_a_long_batch_equals_single_rows(objects):
    scene = TeapotScene(35, objects=objects, shapes=("teapot", "cube", "cone"), passes=("masks", "depth"))
    random, names = np.random.default_rng(2), [factor.name for factor in scene.factors]
    factors = random.uniform(-1, 1, (70, len(names)))
    factors[:, [name.startswith("shape") for name in names]] = random.integers(3, size=(70, objects))
    camera = np.array([name.startswith("camera") for name in names])
    factors[:, camera] = random.choice([0, 0.5], (14, 1)).repeat(5, axis=0)  # runs of rows share a camera
    factors[3::7, 0] = 1e9  # so that rows differ in their number of objects
    together, renderer = DirectRenderer(scene).observe(factors), DirectRenderer(scene)
    for row in reversed(range(len(factors))):
        alone = renderer.observe(factors[row : row + 1])
        np.testing.assert_equal(alone, {name: array[row : row + 1] for name, array in together.items()})


def test_no_rows(renderer):
    assert renderer.observe(poses(0))["images"].shape == (0, 224, 224, 3)


@pytest.mark.parametrize("size", [1e-4, 1, 1e3])
def test_a_lone_triangle_among_degenerate_ones(size):
    vertices = np.array([[0, 0, 0], [2, 0, 0], [0, 2, 0], [4, 0, 0]], float) * size
    mesh = Mesh(vertices, np.array([[0, 1, 2], [0, 1, 3], [2, 2, 1]], np.int32))
    frame = Painter(48, meshes=(mesh,))(make_state(make_object("teapot", (0, 0, 2), (0, 0, 0))))
    assert frame["masks"].any() == (size >= 1)


def test_refusals_name_the_cause(renderer):
    factors = poses(2)
    factors[1, 2] = np.nan
    with pytest.raises(InputError, match="pos_z = nan"):
        renderer.observe(factors)
    with pytest.raises(InputError, match="Did you mean 'metal'"):
        renderer.observe(poses(1), "metl")
    with pytest.raises(InputError, match="5000 pixels"):
        DirectRenderer(TeapotScene(5000))
    triangle = np.array([[0, 1, 2]], np.int32)
    with pytest.raises(InputError, match="no triangle has an area"):
        Painter(32, meshes=(Mesh(np.zeros((3, 3)), triangle),))
    with pytest.raises(InputError, match="not all finite"):
        Painter(32, meshes=(Mesh(np.full((3, 3), np.inf), triangle),))


@pytest.mark.skipif(not numba.config.BOUNDSCHECK, reason="runs with bounds checks only")
def test_the_bounds_checks_cover_lanes():
    one_short = np.zeros((1, 47), np.float32)
    with pytest.raises(IndexError):
        Kernel(raster.bounds)(one_short, np.eye(4, dtype=np.float32), 64)


@pytest.mark.skipif(not numba.config.BOUNDSCHECK, reason="runs with bounds checks only")
def test_each_kernel_has_one_signature(monkeypatch):
    """The cache is safe under concurrent writers only then, and only checked runs look at the types."""
    paint = Painter(50)
    for state in STAGINGS.values():
        paint(state)
    DirectRenderer(TeapotScene(np.int32(32))).observe(np.full((1, 16), -0.5, np.float32))
    paint(
        make_state(
            replace(make_object("cube", (0, 0, 2)), size=2, roughness=1), make_object("cube", (0, 1, 5))
        )
    )

    def arange_of_numpy_1_on_windows(*limits, arange=np.arange, **options):
        values = arange(*limits, **options)
        return values.astype(np.int32) if values.dtype == np.int64 and not options else values

    monkeypatch.setattr(np, "arange", arange_of_numpy_1_on_windows)
    Painter(50)(STAGINGS["intersecting"])
    modules = [module for name, module in sys.modules.items() if name.startswith(raster.__package__)]
    kernels = {
        value.dispatcher for module in modules for value in vars(module).values() if isinstance(value, Kernel)
    }
    assert len(kernels) > 3
    assert {kernel.__name__: kernel.signatures for kernel in kernels if len(kernel.signatures) != 1} == {}
