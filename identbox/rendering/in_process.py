"""A stand-in for the pool of workers, for a job that takes less time than starting a worker."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from identbox.rendering.pool import LabelledTask
from identbox.rendering.renderer import Observations, Renderer, RenderSettings
from identbox.rendering.scene import Scene, ViewOptions


class InProcessPool(Renderer):
    """A renderer that runs a `RenderPool`'s tasks itself. It cannot survive a crash, and retries nothing."""

    def __init__(self, scene: Scene, settings: RenderSettings) -> None:
        super().__init__(scene, settings)
        self._on_rendered: Callable[[int], None] = lambda count: None
        self.failed_task: LabelledTask | None = None

    def run(
        self, tasks: Iterable[LabelledTask], on_rendered: Callable[[int], None]
    ) -> Iterator[tuple[Any, Any]]:
        """Run tasks, and yield the label and result of each. `on_rendered` counts new observations."""
        self._on_rendered = on_rendered
        for label, task in tasks:
            try:
                result = task(self)
            except Exception:
                self.failed_task = label, task
                raise
            yield label, result

    def render(self, factors: NDArray[np.float64], options: ViewOptions, out: Observations) -> None:
        super().render(factors, options, out)
        self._on_rendered(len(factors))
