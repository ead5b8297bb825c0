"""The speed of everyday work: starting, streaming, reading and generating."""

import math
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

import identbox
from benchmarks.measuring import (
    CONFIG,
    DATA,
    FIRST_IMAGE,
    ROOT,
    SPLITS,
    Benchmark,
    Cost,
    Row,
    compare_times,
    describe_fidelity,
    duration,
    generate,
    run,
)

VECTORS = "sparse_mlp"
RESOLUTIONS = (64, 128, 224)
IMAGES_PER_SECOND = (1_000, 5_000, 20_000)
# The most rounds of a measurement that takes a minute.
LONG_ROUNDS = 3


def first_image(benchmark: Benchmark) -> Iterator[Row]:
    """Time a stream's first image, with a cold and a warm compile cache."""
    yield benchmark.headings
    os.environ["NUMBA_CACHE_DIR"] = str(benchmark.folder / "kernels")  # later parts find it warm
    for state in ("cold", "warm"):
        seconds = [run(checkout, "-c", FIRST_IMAGE).cpu_seconds for checkout in benchmark.checkouts]
        yield compare_times(f"the first image, with a {state} compile cache", seconds)


def commands(benchmark: Benchmark) -> Iterator[Row]:
    """Time the commands that should answer at once."""
    yield benchmark.headings
    for command in ("--help", "list"):
        rounds = [
            [run(checkout, "-m", "identbox", command).cpu_seconds for checkout in benchmark.checkouts]
            for _ in range(benchmark.options.rounds)
        ]
        yield compare_times(f"`identbox {command}`", np.median(rounds, axis=0).tolist())


def fidelity(benchmark: Benchmark) -> Iterator[Row]:
    """Compare the direct renderer's images with converged Cycles images."""
    yield benchmark.headings
    out = benchmark.folder / "poses.npy"
    for title, poses in (("fresh", benchmark.options.fresh.absolute()), ("reference", DATA / "cycles")):
        cells, count = [], len(list(poses.glob("[0-9]" * 6 + ".png")))
        for side in (0, 1):
            benchmark.probe(side, "render_table", poses / "latents.csv", count, "direct", "standard", out)
            cells.append(describe_fidelity(np.load(out), poses))
        yield f"dB on {title} poses: mean / worst / object", *cells, ""


def stream(benchmark: Benchmark) -> Iterator[Row]:
    """Time the images of `stream` and `render` at 64 pixels."""
    yield benchmark.headings
    in_order, shuffled, rendered = benchmark.probe_in_turns(
        ("in_order", CONFIG, 64, 64), ("batch", CONFIG, 64, 64), ("render_rows", CONFIG, 64, 16)
    )
    yield compare_times("an image of a stream at 64 pixels, rows in order", in_order)
    yield compare_times("the same in shuffled batches of 64 rows", shuffled)
    yield compare_times("the same from `render`, one row at a time", rendered)


def vectors(benchmark: Benchmark) -> Iterator[Row]:
    """Time batches of vector rows from a stream and from a file."""
    yield benchmark.headings
    path = identbox.generate(VECTORS, benchmark.folder, workers=1, audit=False)
    vectors_per_batch = 512 * len(identbox.load(path).views)
    cases = {
        "a shuffled batch of 512 vector rows from `stream`": ("batch", VECTORS, None, 512),
        "the same from `load`": ("batch", path, None, 512),
        "the same through a `DataLoader` that collates": ("loader", path, None, 512, 2, 0, False),
        "the same through a `DataLoader` of `data[rows]`": ("loader", path, None, 512, 2, 0, True),
    }
    for title, seconds in zip(cases, benchmark.probe_in_turns(*cases.values()), strict=True):
        yield compare_times(title, [vectors_per_batch * each for each in seconds])


def scores(benchmark: Benchmark) -> Iterator[Row]:
    """Time the default `evaluate`, with its intervals and floors."""
    yield benchmark.headings
    [seconds] = benchmark.probe_in_turns(("evaluate", "mlp6_single", 2000))
    yield compare_times("`evaluate` of 2,000 rows and 6 codes", seconds)


def read(benchmark: Benchmark) -> Iterator[Row]:
    """Time the reading of stored images."""
    yield benchmark.headings
    path = _small_dataset(benchmark, 224)
    singly, together = benchmark.probe_in_turns(("one_by_one", path, None, 64), ("batch", path, None, 64))
    yield compare_times("reading a stored image at 224 pixels, row by row", singly)
    yield compare_times("the same in shuffled batches of 64 rows", together)


def generation(benchmark: Benchmark) -> Iterator[Row]:
    """Time `generate` with the direct renderer, and compare it with the authors' recipe in Blender."""
    yield benchmark.headings
    rows, out = benchmark.options.rows or 10_000, benchmark.folder / "whole.h5"
    runs: tuple[list[Cost], list[Cost]] = [], []
    image_bytes = [0.0, 0.0]
    for checkout in benchmark.checkouts:
        run(checkout, "-c", FIRST_IMAGE)  # fills the compile cache
    for side in (0, 1) * min(benchmark.options.rounds, LONG_ROUNDS):
        runs[side].append(generate(benchmark.checkouts[side], out, "-n", rows, "--workers", 2))
        images = sum(2 * len(identbox.load(out, split)) for split in SPLITS)
        image_bytes[side] = out.stat().st_size / images
        out.unlink()
    costs = [sorted(each, key=lambda cost: cost.cpu_seconds)[len(each) // 2] for each in runs]
    image_seconds = [cost.cpu_seconds / images for cost in costs]
    yield compare_times(f"an image at 224 pixels, end to end, among {images:,}", image_seconds)
    yield _compare_sizes("its size in the file", [size / 1e3 for size in image_bytes], "kB")
    yield _compare_sizes("peak memory of the main process", [cost.main_peak for cost in costs], "MB")
    yield _compare_sizes("peak memory of a worker", [max(cost.largest_worker) for cost in costs], "MB")
    alone = generate(ROOT, out, "-n", rows, "--workers", 1)
    out.unlink()
    yield "two workers against one, by the clock", "", f"{alone.seconds / costs[1].seconds:.2f} times", ""
    recipe = _recipe_seconds(benchmark)
    gains = (f"{recipe / seconds:,.0f}" for seconds in image_seconds)
    yield f"times cheaper than the authors' recipe, at {duration(recipe)}", *gains, ""


def cores(benchmark: Benchmark) -> Iterator[Row]:
    """Count the cores that feed a training loop through a DataLoader."""
    rates = (f"cores for {rate:,} a second" for rate in IMAGES_PER_SECOND)
    yield "source", "CPU time an image", "images a second from a core", *rates
    for title, batches in (("stream", 16), ("load", 64)):
        for resolution in RESOLUTIONS:
            source = CONFIG if title == "stream" else _small_dataset(benchmark, resolution)
            benchmark.probe(1, "loader", source, resolution, 64, 1, 0, False)  # warms up
            seconds = benchmark.probe(1, "loader", source, resolution, 64, batches, 1, False)
            needed = (math.ceil(rate * seconds) for rate in IMAGES_PER_SECOND)
            yield f"`{title}` at {resolution}", duration(seconds), f"{1 / seconds:,.0f}", *needed


def _compare_sizes(title: str, sizes: Sequence[float], unit: str) -> Row:
    return title, *(f"{size:.3g} {unit}" for size in sizes), f"{sizes[1] / sizes[0]:.2f}"


def _small_dataset(benchmark: Benchmark, resolution: int) -> Path:
    if not (path := benchmark.folder / f"{resolution}.h5").exists():
        generate(ROOT, path, "-n", 256, "--resolution", resolution, "--no-audit", "--workers", 1)
    return path


def _recipe_seconds(benchmark: Benchmark) -> float:
    """Time an image of the authors' recipe. A draft is subtracted, so Blender's start-up does not count."""
    table, out = DATA / "cycles_fresh" / "latents.csv", benchmark.folder / "poses.npy"
    recipe = benchmark.probe(1, "render_table", table, 2, "blender", "published", out)
    return recipe - benchmark.probe(1, "render_table", table, 2, "blender", "draft", out)
