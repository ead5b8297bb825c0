"""Runs the audit at the start of a run. It warns, and never stops the run."""

import contextlib
import threading
import warnings
from collections.abc import Iterator

from identbox.analysis.audit import Finding, try_audit
from identbox.common.errors import IdentboxWarning
from identbox.config.loader import Config
from identbox.rendering.composite import plugin_scene_names
from identbox.rendering.renderer import RenderSettings, quickest_renderer
from identbox.scm.model import Model


@contextlib.contextmanager
def run_audit(config: Config, settings: RenderSettings, in_worker: bool) -> Iterator[None]:
    """Audit the config before the `with` block, or in a thread while the block runs.

    The thread is for an audit that uses another renderer than the run, since that may have to compile first.
    It always renders in a worker, as does the audit of a plug-in. `in_worker` asks for that in any case.
    """

    def audit(in_worker: bool) -> None:
        result = try_audit(config, in_worker=in_worker, with_r2=False)
        for finding in result.findings if result else ():
            if not _is_free_turn(finding, config.model):
                warnings.warn(finding.message, IdentboxWarning, stacklevel=2)

    if len(config.scene.backends) == 1 or quickest_renderer(config.scene).renderer == settings.renderer:
        # A plug-in that crashes must not take this process with it.
        audit(in_worker=in_worker or bool(plugin_scene_names(config.scene)))
        yield
        return
    thread = threading.Thread(target=audit, args=(True,), daemon=True)
    thread.start()
    yield
    thread.join()


def _is_free_turn(finding: Finding, model: Model) -> bool:
    """Return whether a finding is only that a simulated body turns through its own symmetries.

    No config can keep a ball from rolling, so a run does not warn of it. `check` still lists it.
    """
    simulated = model.engine.parents if model.engine else ()
    return finding.kind in ("invisible", "aliased") and all(
        name in simulated and name in model.factors and model.factors[name].circular
        for name in finding.factors
    )
