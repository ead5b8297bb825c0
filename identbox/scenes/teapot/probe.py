"""What the audit cannot find out about the teapot scene by moving one factor at a time."""

import itertools
import warnings
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from identbox.rendering.scene import Lookalike, ObjectMasks, Probe, Scene
from identbox.scenes.teapot.factors import TeapotFactor

Floats = NDArray[np.float64]


class TeapotProbe(Probe):
    """The teapot scene's objects, its symmetries, and advice on its factors."""

    def __init__(
        self, scene: Scene, factors: Mapping[str, TeapotFactor], suffixes: Sequence[str], hue_map: str
    ) -> None:
        super().__init__(scene)
        self._factors, self._suffixes, self._hue_map = factors, suffixes, hue_map

    def object_masks(self, factors: Floats, observed: Mapping[str, NDArray]) -> Iterator[ObjectMasks]:
        for label, suffix in enumerate(self._suffixes, start=1):
            own = [n for n, f in self._factors.items() if f.kind.owner == "object" and f.suffix == suffix]
            fix = "Narrow its positions in 'model' or in the scene's 'ranges', or lower 'object_scale'."
            if suffix:
                fix += " Give each object a place of its own."
            yield ObjectMasks(f"object{suffix}", observed["masks"] == label, own, fix)

    def lookalikes(self, factors: Floats) -> Iterator[Lookalike]:
        symmetries = _Symmetries(factors, self._factors, self._suffixes)
        yield from symmetries.other_euler_angles()
        yield from symmetries.swapped_objects()
        yield from symmetries.turned_stage()
        yield from symmetries.turned_shapes()

    def hint(self, factor: str, fault: str) -> str | None:
        kind, half_range = self._factors[factor].kind, self._factors[factor].half_range
        if kind.is_periodic and abs(half_range) > 180 and fault == "aliased":
            return "Its entry in the scene's 'ranges' spans more than a turn: keep it to 360 degrees."
        if kind.unit == "hue" and self._hue_map == "published":
            return "The 'published' hue map gives whole stretches of hues one colour: use 'hue_map: wheel'."
        has_shapes = any(each.kind.name == "shape" for each in self._factors.values())
        if not (has_shapes and kind.name.startswith("rot_")):
            return None
        if fault == "invisible":
            return (
                "A shape that is round about this axis shows no turn in any range: "
                "make the angle a constant, or use another shape."
            )
        return "If a shape is symmetric, narrow the angle in the scene's 'ranges', or use another shape."


class _Symmetries:
    """Proposes rows that may look like the rows `raw`. The audit renders them to find out."""

    def __init__(self, raw: Floats, factors: Mapping[str, TeapotFactor], suffixes: Sequence[str]) -> None:
        self._raw, self._factors, self._suffixes = raw, factors, suffixes
        # In scene units and degrees.
        self._values = {
            name: factor.middle + column * factor.half_range
            for (name, factor), column in zip(factors.items(), raw.T, strict=True)
        }

    def _rows_with(self, values: Mapping[str, Floats]) -> Floats:
        """Return the raw rows with some factors replaced by `values`, in scene units and degrees."""
        changed = self._raw.copy()
        for column, (name, factor) in enumerate(self._factors.items()):
            if name in values:
                offset = values[name] - factor.middle
                if factor.kind.is_periodic:
                    offset = (offset + 180) % 360 - 180
                changed[:, column] = offset / factor.half_range
        return changed

    def other_euler_angles(self) -> Iterator[Lookalike]:
        values = self._values
        for suffix in self._suffixes:
            x, y, z = (f"rot_{axis}{suffix}" for axis in "xyz")
            yield Lookalike(
                y,
                self._rows_with({x: values[x] + 180, y: 180 - values[y], z: values[z] + 180}),
                "two sets of Euler angles give each pose",
                f"Keep {y} within a quarter turn of 0: 'scene: {{ranges: {{{y}: [-90, 90]}}}}'.",
            )

    def swapped_objects(self) -> Iterator[Lookalike]:
        kinds = {factor.kind.name for factor in self._factors.values() if factor.kind.owner == "object"}
        for one, other in itertools.combinations(self._suffixes, 2):
            swapped = {k + a: self._values[k + b] for k in kinds for a, b in ((one, other), (other, one))}
            yield Lookalike(
                f"pos_y{other}",
                self._rows_with(swapped),
                f"object{one} and object{other} can swap places",
                "Give each object a colour, a shape or a region of its own.",
            )

    def turned_stage(self) -> Iterator[Lookalike]:
        """Turn everything but the square light. A quarter turn is exact, and a small one hardly shows."""
        values, azimuth = self._values, self._values["camera_azimuth"]
        quarter_turn = np.full(len(azimuth), 90.0)
        small_turn = np.where(azimuth < np.median(azimuth), 0.15, -0.15) * np.ptp(azimuth)
        for turn in (quarter_turn, small_turn):
            turned = {"camera_azimuth": azimuth + turn, "spot_angle": values["spot_angle"] - turn}
            for suffix in self._suffixes:
                x, y, z_angle = f"pos_x{suffix}", f"pos_y{suffix}", f"rot_z{suffix}"
                position = (values[x] + 1j * values[y]) * np.exp(1j * np.radians(turn))
                turned |= {x: position.real, y: position.imag, z_angle: values[z_angle] + turn}
            yield Lookalike(
                "camera_azimuth",
                self._rows_with(turned),
                "the camera, the objects and the spotlight can turn about Z together",
                "Make camera_azimuth, spot_angle or rot_z a constant.",
            )

    def turned_shapes(self) -> Iterator[Lookalike]:
        """Try the rotations of a cube. They include those of a box, and a cylinder's or ring's half turn."""
        from scipy.spatial.transform import Rotation  # slow to import, and workers do not need it

        for suffix in self._suffixes:
            names = [f"rot_{axis}{suffix}" for axis in "xyz"]
            angles = np.column_stack([self._values[name] for name in names])
            if (np.ptp(angles, axis=0) > 0).sum() < 2:
                continue
            pose = Rotation.from_euler("xyz", angles, degrees=True)
            for symmetry in Rotation.create_group("O"):
                with warnings.catch_warnings(action="ignore"):  # in gimbal lock, any of the solutions will do
                    turned = (pose * symmetry).as_euler("xyz", degrees=True)
                yield Lookalike(
                    names[2],
                    self._rows_with(dict(zip(names, turned.T, strict=True))),
                    "a turn about several axes maps the shape onto itself",
                    "Narrow these angles further, or use a shape without symmetry.",
                )
