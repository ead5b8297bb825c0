"""A pool of rendering workers, which replaces those that crash, hang or keep growing in memory."""

import queue
import shutil
import tempfile
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Self

from identbox.common import limits
from identbox.common.errors import IdentboxError, check_whole_number
from identbox.common.formatting import format_duration, format_size
from identbox.common.progress import notify
from identbox.execution.resources import CpuAllocation, allocate_cores, max_workers
from identbox.execution.worker import Message, Worker, log_tail, remove_abandoned_scratch
from identbox.rendering.pickling import pickle_with_scene
from identbox.rendering.renderer import RenderSettings, find_backend
from identbox.rendering.scene import Backend, Scene
from identbox.rendering.worker import RenderTask, WorkerSetup, serve

# A label of the caller's choice, and a task.
LabelledTask = tuple[Any, RenderTask]

# How often in a row one task, or the start of one worker, may fail.
_MAX_TRIES = 3
# Starting may compile kernels: Numba's, or Cycles' for a GPU.
_START_TIMEOUT_SECONDS = 900
_SLOW_START_SECONDS = 6
# A busy worker is taken to hang once it has been silent for both of these.
_MIN_TIMEOUT_SECONDS = 120
_TIMEOUT_IN_OBSERVATIONS = 50
_MAX_GROWTH_BYTES = 1_000_000_000
_POLL_SECONDS = 0.2
_MIN_SCRATCH_BYTES = 4_000_000
_BYTES_PER_WORKER = 400_000_000
_BYTES_PER_OWN_PROCESS = 1_000_000_000


class WorkerError(IdentboxError):
    """The error for a worker that has failed several times in a row."""


def worker_count(backend: Backend, device: str = "cpu", requested: int | None = None) -> int:
    """Return the number of rendering workers: `requested`, or 1 for a GPU, or as many as fit."""
    if requested is None and device != "cpu":
        return 1
    if requested is None and backend.own_process:
        return max_workers(_BYTES_PER_OWN_PROCESS)
    return light_worker_count(requested)


def light_worker_count(requested: int | None = None) -> int:
    """Return the number of workers that need no GPU and little memory: `requested`, or as many as fit."""
    if requested is None:
        return max_workers(_BYTES_PER_WORKER)
    return check_whole_number("--workers", requested, 1, limits.WORKERS)


class _RenderWorker(Worker):
    """A worker, with what its pool knows about it."""

    def __init__(self, setup: WorkerSetup, inbox: queue.SimpleQueue[Message]) -> None:
        super().__init__(serve, inbox)
        self.send(setup)
        self.cpus = setup.cpus
        self.is_ready = False
        self.task: LabelledTask | None = None
        self.rendered_in_task = 0
        self.last_message_time = time.monotonic()
        # Its memory after its first task, from which growth is measured.
        self.baseline_memory: int | None = None

    def assign(self, task: LabelledTask) -> None:
        self.task, self.rendered_in_task, self.last_message_time = task, 0, time.monotonic()
        self.send(task[1])


class RenderPool:
    """Workers that each hold a renderer of one scene. The task of a worker that fails is tried again.

    Use it in a `with` statement, which waits for a first worker and raises if the renderer cannot start.

    Parameters
    ----------
    scene, settings
        What to render, and with which renderer.
    workers
        The number of processes.
    check
        A task that each worker runs before any other, and that raises if the worker must not be used.

    Attributes
    ----------
    failed_task
        The task, if any, that caused the error that `run` raised.
    """

    def __init__(
        self, scene: Scene, settings: RenderSettings, workers: int, check: RenderTask | None = None
    ) -> None:
        self._check = pickle_with_scene(check, scene) if check else None
        self._scene_name, self._pickled_scene = scene.config_origin.type, pickle_with_scene(scene, scene)
        self._settings, self._backend = settings, find_backend(scene, settings.renderer)
        # Blender's denoiser takes every core that it sees, so such a renderer is confined to its own.
        self._allocations = allocate_cores(workers, pinned=self._backend.own_process)
        self._timeout = max(
            _MIN_TIMEOUT_SECONDS, _TIMEOUT_IN_OBSERVATIONS * self._backend.seconds[settings.quality]
        )
        if settings.device != "cpu":
            self._timeout = max(self._timeout, _START_TIMEOUT_SECONDS)
        self._inbox: queue.SimpleQueue[Message] = queue.SimpleQueue()
        self._workers: list[_RenderWorker] = []
        self._next_tasks: deque[LabelledTask] = deque()
        # By the `id` of the task.
        self._failures: Counter[int] = Counter()
        self._failed_starts = 0
        self._last_health_check = 0.0
        self._on_rendered: Callable[[int], None] = lambda count: None
        self.failed_task: LabelledTask | None = None

    def __enter__(self) -> Self:
        remove_abandoned_scratch()
        try:
            for cpus in self._allocations:
                self._start_worker(cpus)
            notice = self._backend.slow_start_notice
            notice_due = time.monotonic() + _SLOW_START_SECONDS
            while not any(worker.is_ready for worker in self._workers):
                self._handle_message()
                if notice and time.monotonic() > notice_due:
                    notify(notice)
                    notice = None
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        for worker in list(self._workers):
            self._stop_worker(worker)

    def run(
        self, tasks: Iterable[LabelledTask], on_rendered: Callable[[int], None] | None = None
    ) -> Iterator[tuple[Any, Any]]:
        """Run tasks, and yield the label and result of each as it finishes.

        `on_rendered` is called with the number of new observations, which is negative when work was lost.
        """
        self._on_rendered = on_rendered or (lambda count: None)
        remaining = iter(tasks)
        self._fetch_task(remaining)
        while self._next_tasks or any(worker.task for worker in self._workers):
            for worker in self._workers:
                if worker.is_ready and worker.task is None and self._next_tasks:
                    worker.assign(self._next_tasks.popleft())
                    self._fetch_task(remaining)
            if finished := self._handle_message():
                yield finished

    def ask(self, task: RenderTask) -> Any:
        """Run one task, and return its result."""
        [(_, result)] = self.run([(None, task)])
        return result

    def _fetch_task(self, remaining: Iterator[LabelledTask]) -> None:
        if not self._next_tasks and (task := next(remaining, None)):
            self._next_tasks.append(task)

    def _start_worker(self, cpus: CpuAllocation) -> None:
        setup = WorkerSetup(self._scene_name, self._pickled_scene, self._settings, cpus, self._check)
        self._workers.append(_RenderWorker(setup, self._inbox))

    def _stop_worker(self, worker: _RenderWorker) -> None:
        self._workers.remove(worker)
        worker.stop()

    def _handle_message(self) -> tuple[Any, Any] | None:
        """Wait briefly for one message. Return the label and result of the task that it finishes, if any."""
        # While messages are waiting, a worker may only seem silent.
        if self._inbox.empty() and time.monotonic() - self._last_health_check > _POLL_SECONDS:
            self._replace_unhealthy_workers()
        try:
            worker, kind, content = self._inbox.get(timeout=_POLL_SECONDS)
        except queue.Empty:
            return None
        if worker not in self._workers:
            return None
        worker.last_message_time = time.monotonic()
        if kind == "ready":
            worker.is_ready, self._failed_starts = True, 0
        elif kind == "rendered":
            worker.rendered_in_task += content
            self._on_rendered(content)
        elif kind == "error":  # another try would only repeat it
            self.failed_task = worker.task
            _note_full_scratch_disk(content)
            raise content
        elif kind == "exited":
            self._replace(worker, f"was killed by signal {-content}" if content < 0 else "crashed")
        else:
            label, _ = self._finish_task(worker)
            return label, content
        return None

    def _finish_task(self, worker: _RenderWorker) -> LabelledTask:
        task, worker.task = worker.task, None
        assert task
        self._failures.pop(id(task), None)
        memory = worker.memory()
        if worker.baseline_memory is None:
            worker.baseline_memory = memory
        if memory > worker.baseline_memory + _MAX_GROWTH_BYTES:
            self._stop_worker(worker)
            self._start_worker(worker.cpus)
        return task

    def _replace_unhealthy_workers(self) -> None:
        self._last_health_check = time.monotonic()
        for worker in list(self._workers):
            timeout = self._timeout if worker.is_ready else _START_TIMEOUT_SECONDS
            is_busy = worker.task or not worker.is_ready
            if is_busy and time.monotonic() - worker.last_message_time > timeout:
                self._replace(worker, f"gave no sign of life for {format_duration(timeout)}")
            elif worker.task and worker.baseline_memory:
                # Milder growth can wait until the task is finished.
                memory = worker.memory()
                if memory > 2 * (worker.baseline_memory + _MAX_GROWTH_BYTES):
                    self._replace(worker, f"grew to {format_size(memory)} of memory")

    def _replace(self, worker: _RenderWorker, what_happened: str) -> None:
        """Start a new worker in place of one that has failed, or raise if it has failed too often."""
        log = log_tail(worker.log)
        self._stop_worker(worker)
        if worker.task:
            self._on_rendered(-worker.rendered_in_task)
            self._next_tasks.appendleft(worker.task)
            self._failures[id(worker.task)] += 1
            is_exhausted = self._failures[id(worker.task)] >= _MAX_TRIES
        else:
            self._failed_starts += 1
            is_exhausted = self._failed_starts >= _MAX_TRIES * len(self._allocations)
        if is_exhausted:
            self.failed_task = worker.task
            error = WorkerError(
                f"a worker of the scene '{self._scene_name}' {what_happened}, and {_MAX_TRIES} tries have "
                f"failed. Its log ends:\n{log}\n  'identbox doctor' checks the installation."
            )
            _note_full_scratch_disk(error)
            raise error
        notify(f"A worker {what_happened}; starting another.")
        self._start_worker(worker.cpus)


def _note_full_scratch_disk(error: Exception) -> None:
    """Add a note to the error if the temporary folder's disk is full.

    Blender passes each image through a file there, and does not say why that fails.
    """
    folder = tempfile.gettempdir()
    if shutil.disk_usage(folder).free < _MIN_SCRATCH_BYTES:
        error.add_note(f"The disk of {folder} is full. Free some space, or point TMPDIR at another.")
