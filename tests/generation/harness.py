"""Helpers that run commands in real processes, interrupt them, and compare their datasets."""

import contextlib
import multiprocessing
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import h5py
import numpy as np
import psutil

from identbox.cli.main import main
from identbox.generation import planning, run, shards

ROWS_PER_SHARD = 200
# Four shards: three of train and one of test.
CONFIG = """
scene: {type: balls, count: 2, resolution: 32}
splits: {train: 600, test: 40}
model:
  x0..x1: uniform(0.1, 0.9)
  y0..y1: uniform(0.1, 0.9)
views:
  before: {}
  after:
    perturb: {pattern: single, step: 0.05}
"""
GENERATE = ("generate", "--scm", "balls.yaml", "--workers", "1")
OUT = Path("balls.h5")
PARTS = Path("balls.h5.parts")
FINISHED_FOLDER = ["balls.h5", "balls.preview.png", "balls.yaml"]

# Forked from a process that has imported identbox, a command starts in milliseconds.
_PROCESSES = multiprocessing.get_context("forkserver")
_PROCESSES.set_forkserver_preload(["identbox.cli.generate", "identbox.cli.main", "pandas"])


class Command:
    """`identbox ARGUMENTS` in a process of its own.

    With `trap=(event, text, signal)`, it sends itself the signal just before the first such audit event
    (a rename, say) on a path that contains the text.
    """

    def __init__(self, *arguments, logs, trap=None):
        self._log = logs / f"{time.monotonic_ns()}.log"
        self._log.touch()
        self._process = _PROCESSES.Process(target=_run, args=(list(map(str, arguments)), self._log, trap))
        self._process.start()
        self.pid = self._process.pid

    @property
    def output(self):
        return self._log.read_text()

    def is_running(self):
        return self._process.is_alive()

    def wait(self, seconds=120):
        self._process.join(seconds)
        return self._process.exitcode

    def wait_until_stopped(self):
        wait_until(lambda: psutil.Process(self.pid).status() == psutil.STATUS_STOPPED)

    def resume(self):
        os.kill(self.pid, signal.SIGCONT)

    def kill(self):
        self._process.kill()
        self._process.join()


def _run(arguments, log, trap):
    os.setsid()
    descriptor = os.open(log, os.O_WRONLY | os.O_APPEND)
    for stream in (1, 2):
        os.dup2(descriptor, stream)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    traps = [trap] if trap else []

    def signal_on_event(event, details):
        if traps and event == trap[0] and any(trap[1] in str(detail) for detail in details[:2]):
            os.kill(os.getpid(), traps.pop()[2])

    planning.rows_per_shard = lambda *_: ROWS_PER_SHARD
    run._TINY_RUN_SECONDS = 0  # so that it has a worker
    copy_shard = shards.copy_shard
    shards.copy_shard = lambda path, *rest: sys.audit("copy_shard", path) or copy_shard(path, *rest)
    sys.addaudithook(signal_on_event)
    sys.argv = ["identbox", *arguments]
    main()


def wait_until(condition, seconds=120, pause=0.005):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(pause)
    return result


def workers_of(pid):
    found = []
    with contextlib.suppress(psutil.NoSuchProcess):
        for child in psutil.Process(pid).children(recursive=True):
            with contextlib.suppress(psutil.Error):
                if "identbox.rendering.worker" in child.cmdline():
                    found.append(child)
    return found


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def identbox_command(*arguments, **options):
    command = [sys.executable, "-m", "identbox", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=300, **options)


def shard_files(parts=PARTS):
    return sorted(parts.glob("shards/*/*.h5"))


def stamps(paths):
    return {path: path.stat().st_mtime_ns for path in paths}


def folder_listing():
    return sorted(path.name for path in Path().iterdir())


def assert_same_dataset(path, reference):
    with h5py.File(path) as made, h5py.File(reference) as wanted:
        assert made.attrs["fingerprint"] == wanted.attrs["fingerprint"]
        assert list(made) == list(wanted)
        for split in wanted:
            assert list(made[split]) == list(wanted[split])
            for name, array in wanted[split].items():
                np.testing.assert_array_equal(made[split][name][()], array[()], err_msg=f"{split}/{name}")


def overwrite_bytes(path, offset, content):
    with Path(path).open("r+b") as file:
        file.seek(offset)
        file.write(content)


def damage_chunk(path, array, row, zero_all=False):
    """Damage the chunk that holds a row. Return its rows, as (first, last)."""
    with h5py.File(path) as file:
        rows, rank, length = file[array].chunks[0], file[array].ndim, len(file[array])
        first = row - row % rows
        chunk = file[array].id.get_chunk_info_by_coord((first, *[0] * (rank - 1)))
    middle = chunk.byte_offset + chunk.size // 2
    if zero_all:
        overwrite_bytes(path, chunk.byte_offset, bytes(chunk.size))
    else:
        overwrite_bytes(path, middle, bytes([Path(path).read_bytes()[middle] ^ 1]))
    return first, min(first + rows, length) - 1
