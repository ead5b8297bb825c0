"""Blender as a renderer, and advice for when it is missing. bpy is imported only in a worker."""

import ctypes
import importlib.metadata
import importlib.util
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from identbox.common.errors import IdentboxError, install_hint
from identbox.rendering.scene import DEVICES, Backend, Observe

_OVERHEAD_SECONDS = 0.05
# The libraries that the bpy wheel links against and does not ship, with the Debian package of each.
_SYSTEM_LIBRARIES = {
    "libX11.so.6": "libx11-6",
    "libXext.so.6": "libxext6",
    "libXfixes.so.3": "libxfixes3",
    "libXi.so.6": "libxi6",
    "libXrender.so.1": "libxrender1",
    "libxkbcommon.so.0": "libxkbcommon0",
    "libSM.so.6": "libsm6",
    "libICE.so.6": "libice6",
    "libGL.so.1": "libgl1",
}


@dataclass(frozen=True)
class Recipe:
    """Cycles' settings for one quality."""

    samples: int
    # Typical CPU seconds at 224 × 224.
    seconds: float
    # Attributes of `scene.cycles`.
    cycles: dict[str, Any] = field(default_factory=dict)
    # Whether Cycles keeps its copy of the scene between images.
    persistent: bool = False
    # If the stage names a box that holds all fine detail, that gets twice the samples, and the rest is
    # rendered at half the resolution.
    uses_detail_box: bool = False


class Box(NamedTuple):
    """A rectangle of pixels, without its `right` and `bottom`. It may reach beyond the image."""

    left: int
    top: int
    right: int
    bottom: int


class Stage(Protocol):
    """A scene that is open in Blender."""

    def pose(self, *arguments: Any, **options: Any) -> None:
        """Arrange the scene for a row of factors and a view's options."""

    def detail_box(self) -> Box | None:
        """Return a box outside of which the posed scene's image is smooth, or None if there is none."""

    def finish(self) -> dict[str, NDArray]:
        """Return the outputs other than the image. It is called after each image."""


def blender_backend(
    open_stage: Callable[[str], Stage], recipes: Mapping[str, Recipe], resolution: int, revision: str
) -> Backend:
    """Return the renderer "blender" for a scene.

    `open_stage(quality)` opens the scene in Blender. Change `revision` when the same settings give other
    pixels.
    """

    def start(quality: str, device: str, threads: int) -> Observe:
        load_bpy()
        from identbox.rendering.cycles import Cycles

        stage, recipe = open_stage(quality), recipes[quality]
        settings = {"samples": recipe.samples, **recipe.cycles}
        cycles = Cycles(resolution, settings, recipe.persistent, device, threads)

        def observe(factors: NDArray[np.float64], **options: Any) -> dict[str, NDArray]:
            rows = []
            for row in factors.tolist():
                stage.pose(row, **options)
                box = stage.detail_box() if recipe.uses_detail_box else None
                rows.append({"images": cycles.render(box), **stage.finish()})
            return {name: np.stack([row[name] for row in rows]) for name in rows[0]}

        return observe

    version, area = blender_version(), (resolution / 224) ** 2
    return Backend(
        name="blender",
        start=start,
        version=f"{version}+setup{revision}",
        devices=DEVICES,
        seconds={quality: _OVERHEAD_SECONDS + recipe.seconds * area for quality, recipe in recipes.items()},
        own_process=True,
        missing=None if version else how_to_install_blender(),
        title=f"Blender {version or ''}".strip(),
    )


@cache
def blender_version() -> str | None:
    """Return the installed version of bpy without importing it, or None if it is not installed."""
    try:
        return importlib.metadata.version("bpy") if importlib.util.find_spec("bpy") else None
    except importlib.metadata.PackageNotFoundError:
        return "unknown"


def how_to_install_blender() -> str:
    """Return instructions to install Blender."""
    return (
        f"{install_hint('blender')} It has Blender for Python 3.11 and 3.13 only, "
        "and not for Linux on Arm or, on 3.13, for Intel Macs."
    )


def missing_libraries() -> dict[str, str]:
    """Return the system libraries that bpy needs and cannot load, each with its Debian package."""
    if sys.platform != "linux":
        return {}
    return {library: package for library, package in _SYSTEM_LIBRARIES.items() if not _can_load(library)}


def install_line(missing: dict[str, str]) -> str:
    """Return the command that installs the packages in a result of `missing_libraries`."""
    return "sudo apt-get install " + " ".join(missing.values())


def load_bpy() -> None:
    """Import bpy, or raise an error that names the missing system libraries."""
    try:
        importlib.import_module("bpy")
    except Exception as error:
        fix = "Install the 'blender' extra again"
        if missing := missing_libraries():
            fix = f"These system libraries are missing: {', '.join(missing)}.\n  "
            fix += f"On Debian or Ubuntu: {install_line(missing)}\n  Install them"
        raise IdentboxError(
            f"Blender is installed but does not load: {error}\n  {fix}, or use --renderer direct."
        ) from None


def _can_load(library: str) -> bool:
    try:
        ctypes.CDLL(library)
    except OSError:
        return False
    return True
