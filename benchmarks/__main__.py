"""Measure this checkout against another commit, and print the results as Markdown tables.

Both sides are measured in one run, so their ratio holds on any machine. Keep the machine otherwise idle.
"""

import argparse
import tempfile
from pathlib import Path

from benchmarks import (
    blender,
    conversion,
    environments,
    explorer,
    kernels,
    models,
    peer,
    physics,
    scale,
    speed,
    waiting,
)
from benchmarks.measuring import DATA, Benchmark, Part, Row

DEFAULT_PARTS: dict[str, Part] = {
    "compile": speed.first_image,
    "commands": speed.commands,
    "fidelity": speed.fidelity,
    "stream": speed.stream,
    "vectors": speed.vectors,
    "read": speed.read,
    "evaluate": speed.scores,
    "generate": speed.generation,
    "cores": speed.cores,
}
PARTS: dict[str, Part] = {
    **DEFAULT_PARTS,
    "blender": blender.qualities,
    "first-job": waiting.first_job,
    "tiny": waiting.tiny_run,
    "video": waiting.video,
    "memory": waiting.memory,
    "kernels": kernels.stages,
    "convert": conversion.convert,
    "dsprites": conversion.dsprites,
    "environments": environments.steps,
    "explore": explorer.requests,
    "language": models.language,
    "mixings": models.mixings,
    "mujoco": peer.mujoco_renderer,
    "physics": physics.physics,
    "latents": scale.latents,
    "limits": scale.limits,
    "shards": scale.shards,
    "full": scale.full_dataset,
}


def parse_arguments() -> argparse.Namespace:
    summaries = (f"  {name:<14}{str(part.__doc__).splitlines()[0]}" for name, part in PARTS.items())
    parser = argparse.ArgumentParser(
        "python -m benchmarks",
        description=__doc__,
        epilog="parts:\n" + "\n".join(summaries),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("commit", help="the commit to compare with, such as HEAD or a release")
    add("parts", nargs="*", metavar="part", help=f"default: {' '.join(DEFAULT_PARTS)}")
    add(
        "--rows",
        type=int,
        help="the number of rows in the parts that generate, sample or convert",
    )
    add("--rounds", type=int, default=7, help="how often short measurements repeat; the median counts")
    add("--scratch", type=Path, help="a folder for temporary files; 'full' needs 16 GB")
    add("--fresh", type=Path, default=DATA / "cycles_fresh", help="poses from scripts/render_references.py")
    add("--published", type=Path, help="blender: a folder of published images with a fitted latents.csv")
    add("--picture", type=Path, help="blender, mujoco: where to save a picture of the renderers' images")
    arguments = parser.parse_intermixed_args()
    if unknown := [name for name in arguments.parts if name not in PARTS]:
        parser.error(f"unknown part {', '.join(unknown)}. Choose from {', '.join(PARTS)}.")
    return arguments


def print_row(row: Row) -> None:
    print("| " + " | ".join(map(str, row)) + " |", flush=True)


def main() -> None:
    arguments = parse_arguments()
    with tempfile.TemporaryDirectory(dir=arguments.scratch) as folder:
        benchmark = Benchmark(Path(folder).absolute(), arguments)
        last_headings = None
        for name in arguments.parts or DEFAULT_PARTS:
            rows = PARTS[name](benchmark)
            if (headings := next(rows)) != last_headings:
                print()
                print_row(headings)
                print("|---|" + "--:|" * (len(headings) - 1))
                last_headings = headings
            for row in rows:
                print_row(row)


if __name__ == "__main__":
    main()
