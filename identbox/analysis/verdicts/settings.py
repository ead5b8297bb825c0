"""The verdicts of all settings on a config, and the premise of injectivity that they all need."""

from collections.abc import Callable, Iterable, Mapping
from functools import cache

import numpy as np

from identbox.analysis.audit import Audit, Finding
from identbox.analysis.verdicts import (
    auxiliary,
    content,
    counterfactual_pairs,
    interventions,
    partial_views,
    perturbations,
    temporal,
)
from identbox.analysis.verdicts.laws import environment_laws
from identbox.analysis.verdicts.study import Study
from identbox.analysis.verdicts.verdict import Checklist, NotAnalysed, Verdict
from identbox.common.errors import ConfigError
from identbox.common.formatting import format_list
from identbox.config.loader import Config
from identbox.rendering.composite import output_noise, scene_parts


def judge_config(config: Config, spans: Mapping[str, float], audit: Audit | None) -> list[Verdict]:
    """Return the verdict of each setting on a config.

    `spans` has the width of each factor's range. `audit` is None if the audit did not run.
    """
    study = Study(config, spans, audit.closed if audit else ())
    laws = cache(lambda: environment_laws(study))
    settings: dict[str, tuple[str, Callable[[], Checklist]]] = {
        "perturbations": (perturbations.SOURCE, lambda: perturbations.judge(study)),
        "content": (content.SOURCE, lambda: content.judge(study)),
        "partial_views": (partial_views.SOURCE, lambda: partial_views.judge(study)),
        "interventions": (interventions.SOURCE, lambda: interventions.judge(study, laws())),
        "counterfactual_pairs": (counterfactual_pairs.SOURCE, lambda: counterfactual_pairs.judge(study)),
        "auxiliary": (auxiliary.SOURCE, lambda: auxiliary.judge(study, laws())),
        "temporal": (temporal.SOURCE, lambda: temporal.judge(study)),
    }
    verdicts = []
    for setting, (source, judge) in settings.items():
        try:
            study.require_unselected_rows()
            study.require_fixed_mechanisms()
            with np.errstate(all="ignore"):
                checklist = judge()
        except (NotAnalysed, ConfigError) as error:  # a Python mechanism may reject probe values
            reason = str(error) if isinstance(error, NotAnalysed) else "A function fails on a probe's values."
            verdicts.append(Verdict(setting, "not_analysed", [], [], None, source, [], [], [], [], [reason]))
            continue
        _test_injectivity(checklist, setting, study, audit)
        verdicts.append(checklist.verdict(setting, source))
    return verdicts


def _test_injectivity(checklist: Checklist, setting: str, study: Study, audit: Audit | None) -> None:
    """Record the premise that the observations determine the factors.

    Captions are ignored, because no caption is an invertible function of the factors.
    """
    scene, findings = study.config.scene, audit.findings if audit else []
    parts = [part for part in scene_parts(scene) if not part.is_text]
    known_invertible = (
        all(part.is_invertible for part in parts) if scene_parts(scene) else scene.scene_traits.is_invertible
    )
    untested = ""
    if not known_invertible and (audit is None or audit.unprobed):
        untested = format_list(audit.unprobed, "the audit left out {}") if audit else "the audit did not run"
    doubt = untested or _noise_doubt(study, setting)
    if setting == "partial_views":
        descriptions = _describe_findings(
            finding for finding in findings if finding.factors or finding.kind == "hidden"
        )
        checklist.record("each observation alone determines what it sees", descriptions, doubt)
        return

    varying = [name for name, span in study.spans.items() if span > 0]
    shown = {name for seen in study.shown.values() for name in seen}
    per_array = [finding for finding in findings if finding.array]
    determined = {
        name
        for part in parts
        for name in part.sees
        if not any(name in finding.factors and finding.array in part.arrays.values() for finding in per_array)
    }
    checklist.record(
        "the observations determine the factors",
        _describe_findings(finding for finding in findings if finding.factors and not finding.array)
        or format_list((name for name in varying if name not in shown), "at most a caption shows {}"),
        # An observation that shows a hidden variable has more latents than the premises were tested on.
        format_list((name for name in study.model.hidden if name in shown), "they also show the hidden {}")
        or _describe_findings(finding for finding in per_array if not determined.issuperset(finding.factors))
        or doubt,
    )
    if checklist.holds and len(parts) < len(scene_parts(scene)):
        captions = (part.name for part in scene_parts(scene) if part.is_text)
        checklist.notes.append(
            format_list(captions, "This sets aside {}: a caption is no invertible function.")
        )


def _describe_findings(findings: Iterable[Finding]) -> str:
    descriptions = (
        f"{finding.name} is {finding.kind}" + (f" in '{finding.array}'" if finding.array else "")
        for finding in findings
    )
    return format_list(descriptions, "the audit finds that {}")


def _noise_doubt(study: Study, setting: str) -> str:
    """Return why the scene's observation noise does not suit the theorem, or "" if it does."""
    scene = study.config.scene
    if setting != "auxiliary":
        return format_list(output_noise(scene), "noise is added to {}, and the theorem allows none")
    clipped = (name for name in output_noise(scene) if not scene.outputs[name].dtype.startswith("float"))
    return format_list(clipped, "the noise on {} is rounded and clipped, and the theorem needs it additive")
