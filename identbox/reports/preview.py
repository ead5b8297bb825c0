"""The output of `identbox preview`: a sheet, a traversal of the factors, an animation or a report."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from identbox.common.atomic import atomic_file
from identbox.common.errors import InputError
from identbox.common.factors import Factor
from identbox.common.paths import check_folder, user_path
from identbox.common.progress import notify
from identbox.rendering.composite import scene_parts
from identbox.reports.animations import Animation, animate_views, draw_grid, save_gif
from identbox.reports.sheets import Tile, draw_sheet, format_value, views_sheet
from identbox.reports.subject import Subject

_SWEEP_STEPS = 8
_ANIMATED_SWEEP_STEPS = 24
_MAX_SWEPT_FACTORS = 24
_SWEEP_SECONDS = 0.12
_PDF_DPI = 128


def write_preview(subject: Subject, out: str | None, split: str | None, traverse: bool) -> Path:
    """Write a preview, and return its path. The extension of `out` chooses the kind of preview.

    With `traverse`, it shows each factor swept over its range instead of the first rows of `split`.
    """
    # The name NAME.preview.png is taken: `generate` writes that sheet beside the dataset.
    default = f"{subject.name.removesuffix('.h5')}.{'traversal' if traverse else 'sheet'}.png"
    path = user_path(out or default)
    extension, split = path.suffix.lower(), subject.split(split)
    if extension not in (".png", ".pdf", ".gif", ".html") or (traverse and extension == ".html"):
        choices = ".pdf, .png or .gif" if traverse else ".pdf, .png, .gif or .html"
        raise InputError(f"-o {path}: the extension chooses what is written.\n  End it in {choices}.")
    check_folder(path)
    if extension == ".html":
        from identbox.reports.report import html_report  # matplotlib is slow to import

        page = html_report(subject, split)
    elif extension == ".gif":
        animation = (_animate_traversal if traverse else animate_views)(subject, split)
    else:
        sheet = (_traversal_sheet if traverse else _rows_sheet)(subject, split)
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_file(path) as temporary:
        if extension == ".html":
            temporary.write_text(page, encoding="utf-8")
        elif extension == ".gif":
            save_gif(animation, temporary)
        elif extension == ".pdf":
            from matplotlib.image import imsave  # Pillow's PDF would hold a JPEG

            imsave(temporary, np.asarray(sheet), format="pdf", dpi=_PDF_DPI)
        else:
            sheet.save(temporary, "PNG")
    return path


def _rows_sheet(subject: Subject, split: str) -> Image.Image:
    return views_sheet(subject.name, split, subject.metadata, subject.sheet_rows(split))


def _traversal_sheet(subject: Subject, split: str) -> Image.Image:
    return draw_sheet(_traversal_title(subject, split), _sweeps(subject, split, _SWEEP_STEPS, repeat=False))


def _animate_traversal(subject: Subject, split: str) -> Animation:
    sweeps = _sweeps(subject, split, _ANIMATED_SWEEP_STEPS, repeat=True)
    title = _traversal_title(subject, split)
    return Animation([draw_grid(title, tiles) for tiles in zip(*sweeps, strict=True)], _SWEEP_SECONDS)


def _traversal_title(subject: Subject, split: str) -> str:
    return f"{subject.name}: one factor at a time, from row 0 of {split}"


def _sweeps(subject: Subject, split: str, steps: int, repeat: bool) -> list[list[Tile]]:
    """Return a line of tiles for each factor, in which only that factor changes, not its descendants.

    With `repeat`, a factor with few values repeats them, so that all lines have `steps` tiles.
    """
    names = subject.metadata.factor_names
    if len(names) > _MAX_SWEPT_FACTORS:
        notify(f"The traversal shows the first {_MAX_SWEPT_FACTORS} of {len(names)} factors.")
    factors = {factor.name: factor for factor in subject.scene.factors}
    start = subject.truth(split, 1)[0][0, 0]
    points: list[tuple[int, float]] = []
    for column, name in enumerate(names[:_MAX_SWEPT_FACTORS]):
        values = _sweep_values(subject, factors[name], column, steps)
        points += [(column, value) for value in (values if repeat else dict.fromkeys(values))]
    latents = np.tile(start, (len(points), 1, 1))
    for row, (column, value) in zip(latents, points, strict=True):
        row[0, column] = value
    observed = subject.render(latents)
    sees = {part.name: part.sees for part in scene_parts(subject.scene)}
    lines: dict[tuple[int, str], list[Tile]] = {}
    for row, (column, value) in enumerate(points):
        factor = factors[names[column]]
        for name, array in observed.items():
            if name not in sees or factor.name in sees[name]:
                prefix = f"{name}: " if len(observed) > 1 else ""
                heading = f"{prefix}{factor.name} = {format_value(factor, value)}"
                lines.setdefault((column, name), []).append(Tile(array[row, 0], heading, {}))
    if not lines:
        raise InputError(f"no modality of {subject.name} sees a factor, so a traversal would show nothing.")
    return list(lines.values())


def _sweep_values(subject: Subject, factor: Factor, column: int, steps: int) -> NDArray[np.float64]:
    parts = scene_parts(subject.scene)
    if any(part.name and factor.name in part.sees for part in parts):
        # A modality may accept only some values, so use those that occur.
        return np.quantile(
            np.unique(_observed_values(subject, column)), np.linspace(0.01, 0.99, steps), method="nearest"
        )
    if factor.categories:
        return np.floor(np.arange(steps) * len(factor.categories) / steps)
    if np.isfinite(factor.high - factor.low):
        return np.linspace(factor.low, factor.high, steps, endpoint=not factor.circular)
    low, high = np.quantile(_observed_values(subject, column), [0.01, 0.99])
    return np.linspace(low, high, steps)


def _observed_values(subject: Subject, column: int) -> NDArray[np.float64]:
    return np.concatenate([latents[..., column].ravel() for latents in subject.groups.values()])
