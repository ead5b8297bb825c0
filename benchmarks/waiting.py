"""What a user waits for at the start: a video's first window, a tiny run, and the README's first job."""

from collections.abc import Iterator

import numpy as np

from benchmarks.measuring import (
    DATA,
    FIRST_IMAGE,
    Benchmark,
    Row,
    compare_times,
    describe_fidelity,
    generate,
    run,
)

VIDEO = "temporal_causal3dident"
WINDOW = f"import identbox; identbox.stream('{VIDEO}', window=2)[{{}}]"
FIRST_JOB = ("-m", "identbox", "generate", "--scm", "hues_content.yaml")


def video(benchmark: Benchmark) -> Iterator[Row]:
    """Time the first window that is read of a long video, and its `check`."""
    yield benchmark.headings
    _compile_kernels(benchmark)
    for title, command in (
        (f"the first window of `{VIDEO}`", ("-c", WINDOW.format(0))),
        ("its last window, read first", ("-c", WINDOW.format(-1))),
        ("its `check`", ("-m", "identbox", "check", VIDEO)),
    ):
        yield compare_times(title, [run(checkout, *command).cpu_seconds for checkout in benchmark.checkouts])


def tiny_run(benchmark: Benchmark) -> Iterator[Row]:
    """Time `generate` of 3 rows with the direct renderer, with the audit."""
    yield benchmark.headings
    _compile_kernels(benchmark)
    rounds = [
        _time_first_job(benchmark, "-n", 3, "--renderer", "direct") for _ in range(benchmark.options.rounds)
    ]
    yield compare_times("`generate` of 3 rows with the direct renderer", np.median(rounds, axis=0).tolist())


def memory(benchmark: Benchmark) -> Iterator[Row]:
    """Measure the main process's peak memory while it generates images."""
    yield benchmark.headings
    _compile_kernels(benchmark)
    rows, out, peaks = benchmark.options.rows or 3000, benchmark.folder / "memory.h5", []
    for checkout in benchmark.checkouts:
        peaks.append(generate(checkout, out, "-n", rows).main_peak)
        out.unlink()
    title = f"peak memory of the main process, with `-n {rows}`"
    yield title, *(f"{peak:.0f} MB" for peak in peaks), f"{peaks[1] / peaks[0]:.2f}"


def first_job(benchmark: Benchmark) -> Iterator[Row]:
    """Time the README's first job in Blender, and measure the fidelity of its quality."""
    yield benchmark.headings
    _compile_kernels(benchmark)
    rows = benchmark.options.rows or 64
    yield compare_times(f"the README's first job, with `-n {rows}`", _time_first_job(benchmark, "-n", rows))
    poses, out, cells = DATA / "cycles", benchmark.folder / "poses.npy", []
    for side in (0, 1):
        benchmark.probe(side, "render_table", poses / "latents.csv", 12, "blender", "standard", out)
        cells.append(describe_fidelity(np.load(out), poses))
    yield "Blender's dB on reference poses: mean / worst / object", *cells, ""


def _compile_kernels(benchmark: Benchmark) -> None:
    for checkout in benchmark.checkouts:
        run(checkout, "-c", FIRST_IMAGE)


def _time_first_job(benchmark: Benchmark, *options: object) -> list[float]:
    out, seconds = benchmark.folder / "first.h5", []
    for checkout in benchmark.checkouts:
        seconds.append(run(checkout, *FIRST_JOB, *options, "-o", out).cpu_seconds)
        out.unlink()
    return seconds
