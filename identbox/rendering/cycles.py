"""Rendering with Cycles. Import this only in a worker, because bpy breaks `multiprocessing`."""

import contextlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import bpy
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from identbox.common.errors import InputError
from identbox.execution.worker import scratch_folder
from identbox.rendering.blender import Box
from identbox.rendering.scene import DEVICES

# In the large pixels of the image at half the resolution.
_COARSE_FILTER_WIDTH = 1.0
# A box fades in between these distances from its edge, in pixels.
_FADE = (1, 4)


class Cycles:
    """Renders the scene that is open in Blender. `settings` are attributes of `scene.cycles`."""

    def __init__(
        self, resolution: int, settings: Mapping[str, Any], persistent: bool, device: str, threads: int
    ) -> None:
        # Headless Blender hands out pixels only through a file.
        self._frame_file = scratch_folder() / "frame.bmp"
        self._resolution, self._has_doubled = resolution, False
        _set_output(resolution, self._frame_file)
        _set_sampling(settings, persistent, threads)
        select_device(device)

    def render(self, detail: Box | None = None) -> NDArray[np.uint8]:
        """Return an RGB image of the scene as it is posed now.

        With `detail`, that box gets twice the samples, and is blended into an image of half the resolution.
        """
        scene = bpy.context.scene
        if detail is None:
            if self._has_doubled:
                # Cycles lays out its noise for the most samples that it has taken. This starts it afresh.
                with _changed(scene.render, use_persistent_data=False):
                    self._has_doubled = False
            return np.array(self._render())
        samples, self._has_doubled = scene.cycles.samples, True
        with _changed(scene.cycles, samples=2 * samples):
            image = self._render_coarsely(samples)
            self._paste_box(image, detail)
        return np.array(image)

    def _render_coarsely(self, samples: int) -> Image.Image:
        """Render the first `samples` at half the resolution, and return the enlarged image."""
        scene, size = bpy.context.scene, self._resolution
        subset = {"use_sample_subset": True, "sample_subset_length": samples}
        with (
            _changed(scene.render, resolution_x=size // 2, resolution_y=size // 2),
            _changed(scene.cycles, filter_width=_COARSE_FILTER_WIDTH, **subset),
        ):
            return self._render().resize((size, size), Image.Resampling.BICUBIC)

    def _paste_box(self, image: Image.Image, box: Box) -> None:
        size = self._resolution
        left, top, right, bottom = inside = tuple(np.clip(box, 0, size).tolist())
        if left == right or top == bottom:
            return
        # Blender rounds a border down to whole pixels, and counts them from the bottom.
        edges = {"min_x": left, "max_x": right, "min_y": size - bottom, "max_y": size - top}
        border = {f"border_{name}": (pixel + 0.25) / size for name, pixel in edges.items()}
        with _changed(bpy.context.scene.render, use_border=True, use_crop_to_border=True, **border):
            image.paste(self._render(), inside, _opacity(box, size).crop(inside))

    def _render(self) -> Image.Image:
        bpy.ops.render.render(write_still=True)
        with Image.open(self._frame_file) as frame:
            image = frame.convert("RGB")
        self._frame_file.unlink()  # so that a failed render cannot return the image before it
        return image


@contextlib.contextmanager
def _changed(settings: Any, **values: Any) -> Iterator[None]:
    """Change some of Blender's settings for the `with` block."""

    def assign(changes: Mapping[str, Any]) -> None:
        for name, value in changes.items():
            setattr(settings, name, value)
        bpy.context.scene.update_tag()  # or else a persistent render would keep Cycles' old settings

    previous = {name: getattr(settings, name) for name in values}
    assign(values)
    try:
        yield
    finally:
        assign(previous)


def _opacity(box: Box, size: int) -> Image.Image:
    """Return a mask that fades a box out towards its edges, where the denoiser lacks neighbours."""
    pixels = np.arange(size)
    across = np.minimum(pixels - box.left, box.right - 1 - pixels)
    down = np.minimum(pixels - box.top, box.bottom - 1 - pixels)
    return Image.fromarray(np.interp(np.minimum.outer(down, across), _FADE, (0, 255)).astype(np.uint8))


def _set_output(resolution: int, frame_file: Path) -> None:
    render = bpy.context.scene.render
    render.resolution_x = render.resolution_y = resolution
    render.resolution_percentage = 100
    render.use_compositing = render.use_sequencer = False
    if hasattr(render.image_settings, "media_type"):  # Blender 5
        render.image_settings.media_type = "IMAGE"
    render.image_settings.file_format = "BMP"
    render.image_settings.color_mode = "RGB"
    render.filepath = str(frame_file)


def _set_sampling(settings: Mapping[str, Any], persistent: bool, threads: int) -> None:
    scene = bpy.context.scene
    scene.render.use_persistent_data = persistent
    scene.render.threads_mode = "FIXED"
    scene.render.threads = threads
    fixed = {"seed": 0, "use_animated_seed": False, "use_adaptive_sampling": False, "use_light_tree": False}
    for name, value in {**fixed, "use_denoising": True, **settings}.items():
        setattr(scene.cycles, name, value)


def available_devices() -> dict[str, list[str]]:
    """Return the names of this machine's devices, by kind."""
    found = {kind: [device.name for device in _find_devices(kind)] for kind in DEVICES}
    return {kind: names for kind, names in found.items() if names}


def select_device(kind: str) -> None:
    """Make Cycles use a kind of device. Raise `InputError` if there is none.

    Cycles itself would fall back to the CPU silently.
    """
    scene = bpy.context.scene
    if kind == "cpu":
        scene.cycles.device = "CPU"
        return
    if not _find_devices(kind):
        raise InputError(
            f"--device {kind}: Blender finds no such device on this machine. "
            f"It finds: {', '.join(available_devices())}.\n"
            "  Choose one of those, or check the GPU's driver with 'identbox doctor'."
        )
    _preferences().compute_device_type = kind.upper()
    for device in _preferences().devices:
        device.use = device.type == kind.upper()
    scene.cycles.device = "GPU"
    scene.cycles.denoising_use_gpu = True


def _preferences() -> Any:
    return bpy.context.preferences.addons["cycles"].preferences


def _find_devices(kind: str) -> list[Any]:
    backend = kind.upper()
    built_in = {entry[0] for entry in _preferences().get_device_types(bpy.context)}
    if kind != "cpu" and backend not in built_in:
        return []
    return [device for device in _preferences().get_devices_for_type(backend) if device.type == backend]
