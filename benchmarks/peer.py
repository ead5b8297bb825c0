"""A stream's image, against MuJoCo's software renderer on a like scene.

MuJoCo draws the same mesh, camera, ground and three lights with OSMesa (Debian's libosmesa6), on one thread.
Its lights are points, and its materials are OpenGL's.
"""

import os
import time
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from benchmarks.measuring import CONFIG, Benchmark, Row, duration
from identbox.scenes.teapot.direct.camera import rotation
from identbox.scenes.teapot.factors import EXTRA_FACTORS
from identbox.scenes.teapot.scene import TeapotScene
from identbox.scenes.teapot.stage import stage
from identbox.scenes.teapot.state import AT_REST, StageState

RESOLUTIONS = (224, 64)
# Whether there are shadows and four samples a pixel, and how many images are timed at once.
SETTINGS = {"with shadows and 4 samples": (True, 4), "with neither": (False, 32)}
# A quarter of the width of MuJoCo's default, which is much slower.
SHADOW_MAP = 1024
STREAM_ROWS = 64


def numbers(values: Any) -> str:
    return " ".join(map(str, np.ravel(values)))


def model_xml(resolution: int, shadows: bool) -> str:
    """Return the teapot scene as a MuJoCo model."""
    mesh, camera, cast = TeapotScene().meshes[0], stage().camera, f'castshadow="{str(shadows).lower()}"'
    field_of_view = np.degrees(2 * np.arctan(camera.sensor_mm / 2 / camera.lens_mm))
    return f"""
    <mujoco>
      <compiler angle="radian" eulerseq="XYZ"/>
      <statistic extent="10" center="0 0 0"/>
      <visual>
        <global offwidth="{resolution}" offheight="{resolution}"/>
        <quality shadowsize="{SHADOW_MAP if shadows else 0}" offsamples="{4 if shadows else 0}" numquads="4"/>
        <map shadowscale="1"/>
        <headlight active="0"/>
      </visual>
      <asset>
        <mesh name="teapot" smoothnormal="true"
              vertex="{numbers(mesh.vertices)}" face="{numbers(mesh.triangles)}"/>
      </asset>
      <worldbody>
        <camera pos="{numbers(AT_REST.location)}" euler="{numbers(AT_REST.euler)}" fovy="{field_of_view}"/>
        <light directional="true" pos="0 0 12" diffuse="0.35 0.35 0.35" {cast}/>
        <light pos="{numbers(stage().area_light.location)}"
               cutoff="70" exponent="1" diffuse="0.2 0.2 0.2" {cast}/>
        <light name="spot" cutoff="{stage().spotlight.cone / 2}" exponent="0" {cast}/>
        <geom name="ground" type="plane" size="70 70 1" pos="0 0 {stage().ground.height}"/>
        <body mocap="true"><geom name="teapot" type="mesh" mesh="teapot" contype="0" conaffinity="0"/></body>
      </worldbody>
    </mujoco>"""


class MujocoRenderer:
    """Draws states of the teapot scene with MuJoCo, in the current OpenGL context."""

    def __init__(self, resolution: int, shadows: bool) -> None:
        import mujoco

        self._mujoco, self._size = mujoco, resolution
        self._model = mujoco.MjModel.from_xml_string(model_xml(resolution, shadows))
        self._data, self._scene = mujoco.MjData(self._model), mujoco.MjvScene(self._model, 10)
        self._scene.flags[mujoco.mjtRndFlag.mjRND_SHADOW] = shadows
        self._context = mujoco.MjrContext(self._model, mujoco.mjtFontScale.mjFONTSCALE_100)
        self._camera, self._options = mujoco.MjvCamera(), mujoco.MjvOption()
        self._camera.type, self._camera.fixedcamid = mujoco.mjtCamera.mjCAMERA_FIXED, 0

    def draw(self, states: Sequence[StageState]) -> NDArray[np.uint8]:
        """Return an image of each state."""
        mujoco, model, data = self._mujoco, self._model, self._data
        images = np.empty((len(states), self._size, self._size, 3), np.uint8)
        frame, spot = mujoco.MjrRect(0, 0, self._size, self._size), model.light("spot")
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, self._context)
        for state, image in zip(states, images, strict=True):
            [teapot] = state.objects
            data.mocap_pos[0] = teapot.location
            mujoco.mju_mat2Quat(data.mocap_quat[0], np.ravel(rotation(teapot.euler)))
            model.geom_rgba[:, :3] = state.ground_colour, teapot.colour
            spot.pos, spot.diffuse = state.spot_location, np.multiply(state.spot_colour, 0.6)
            spot.dir = np.subtract(state.spot_target, state.spot_location)
            mujoco.mj_kinematics(model, data)
            mujoco.mj_camlight(model, data)
            mujoco.mjv_updateScene(
                model, data, self._options, None, self._camera, mujoco.mjtCatBit.mjCAT_ALL, self._scene
            )
            mujoco.mjr_render(frame, self._scene, self._context)
            mujoco.mjr_readPixels(image, None, frame, self._context)
        return images[:, ::-1]


def random_states(count: int) -> list[StageState]:
    scene = TeapotScene()
    poses = np.random.default_rng(0).uniform(-1, 1, (count, len(scene.factors)))
    return [scene.state(pose) for pose in poses * [f.name not in EXTRA_FACTORS for f in scene.factors]]


def image_seconds(renderer: MujocoRenderer, states: Sequence[StageState]) -> float:
    began = time.process_time()
    renderer.draw(states)
    return (time.process_time() - began) / len(states)


def compare(benchmark: Benchmark) -> Iterator[Row]:
    pictured = []
    for resolution in RESOLUTIONS:
        renderers = {title: MujocoRenderer(resolution, shadows) for title, (shadows, _) in SETTINGS.items()}
        timers = [partial(benchmark.probe, side, "batch", CONFIG, resolution, STREAM_ROWS) for side in (0, 1)]
        for title, (_, count) in SETTINGS.items():
            timers.append(partial(image_seconds, renderers[title], random_states(count)))
            images = renderers[title].draw(random_states(4))
            pictured.append(np.hstack([Image.fromarray(image).resize((224, 224), 0) for image in images]))
        rounds = [[timer() for timer in timers] for _ in range(benchmark.options.rounds + 1)]
        before, now, *others = np.median(rounds[1:], axis=0)
        for title, seconds in zip(SETTINGS, others, strict=True):
            yield (
                f"at {resolution}, {title}",
                duration(seconds),
                f"{seconds / before:.3g}",
                f"{seconds / now:.3g}",
            )
    if benchmark.options.picture:
        Image.fromarray(np.vstack(pictured)).save(benchmark.options.picture)


def mujoco_renderer(benchmark: Benchmark) -> Iterator[Row]:
    """Compare a stream's image with one from MuJoCo's software renderer. It needs OSMesa."""
    os.environ["LP_NUM_THREADS"] = "0"  # Mesa then draws on the calling thread
    from mujoco.osmesa import GLContext

    yield "MuJoCo", "its image", f"times slower than a stream at {benchmark.options.commit}", "than one now"
    context = GLContext(max(RESOLUTIONS), max(RESOLUTIONS))
    context.make_current()
    yield from compare(benchmark)
    context.free()
