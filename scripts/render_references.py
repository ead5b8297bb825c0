"""Renders converged Cycles images of random and extreme poses, to measure renderers against.

    python scripts/render_references.py FOLDER --seed 2                # tests/data/cycles_fresh
    python scripts/render_references.py FOLDER --seed 3 --all-factors  # tests/data/cycles_roaming

An image takes about 90 CPU seconds, or 12 with --quick. That is enough to compare two renderers, because the
reference's noise adds the same squared error to both.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from identbox.rendering.observer import Observer, render_rows
from identbox.rendering.renderer import RenderSettings
from identbox.scenes.teapot.factors import EXTRA_FACTORS
from identbox.scenes.teapot.scene import TeapotScene

POSES, EXTREME = 12, 4


def random_poses(seed: int, factors: list[str]) -> pd.DataFrame:
    random = np.random.default_rng(seed)
    poses = pd.DataFrame(random.uniform(-1, 1, (POSES, len(factors))).round(3), columns=factors)
    if "camera_elevation" in factors:
        # Each end of these ranges, with each material. The horizon shows below an elevation of -0.3.
        ends = ["camera_elevation", "camera_distance", "object_size", "roughness"]
        poses.loc[POSES - EXTREME :, ends] = [[-1, -1, 1, 1], [-1, 1, -1, 1], [1, 1, -1, -1], [1, -1, 1, -1]]
    else:
        poses.iloc[-EXTREME:, :3] = random.choice([-1.0, 0, 1], (EXTREME, 3))
        poses.iloc[-EXTREME : -EXTREME // 2, 2] = 1  # up against the area light
    return poses.assign(material=["metal", "rubber"] * (POSES // 2))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seed", type=int, required=True)
    parser.add_argument(
        "--all-factors", action="store_true", help="vary camera, size, roughness and power too"
    )
    parser.add_argument("--sets", type=int, default=1, help=f"of {POSES} poses each, from consecutive seeds")
    parser.add_argument("--quick", action="store_true", help="take 128 samples, not 1,024")
    parser.add_argument("--workers", type=int)
    arguments = parser.parse_args()
    scene = TeapotScene(passes=("masks",))
    factors = [
        factor.name for factor in scene.factors if arguments.all_factors or factor.name not in EXTRA_FACTORS
    ]
    seeds = range(arguments.seed, arguments.seed + arguments.sets)
    table = pd.concat([random_poses(seed, factors) for seed in seeds], ignore_index=True)
    arguments.folder.mkdir(parents=True)
    table.to_csv(arguments.folder / "latents.csv", index=False)
    settings = RenderSettings("blender", "", "nearly converged" if arguments.quick else "converged")
    for material, poses in table.groupby("material"):
        observer = Observer(scene, factors, [{"material": material}])
        latents = poses[factors].to_numpy(float)[:, None]
        rendered = render_rows(scene, observer, latents, settings, arguments.workers)
        for row, [image], [mask] in zip(poses.index, rendered["images"], rendered["masks"], strict=True):
            Image.fromarray(image).save(arguments.folder / f"{row:06}.png", optimize=True)
            Image.fromarray(mask > 0).save(arguments.folder / f"{row:06}.mask.png")


if __name__ == "__main__":
    main()
