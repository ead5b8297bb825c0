"""Sheets, traversals and animations."""

from pathlib import Path

import numpy as np
import pytest
import yaml
from PIL import Image
from support import config, run_cli

import identbox
from identbox.config.overrides import Overrides
from identbox.dataset.metadata import Metadata
from identbox.reports.sheets import Row, Tile, draw_sheet, view_tile
from identbox.reports.subject import open_subject

pytestmark = pytest.mark.filterwarnings("ignore::identbox.IdentboxWarning")


def preview(*arguments):
    result = run_cli("preview", *arguments)
    assert result.exit_code == 0, result.stderr
    return Path(result.stdout.strip())


def tile(sheet, across):
    return np.array(sheet.convert("RGB"))[31:253, 7 + 230 * across : 229 + 230 * across]


@pytest.mark.slow
def test_a_config_and_its_datasets_give_the_same_pictures():
    identbox.generate("sparse_balls", "full.h5", n=12, workers=1)
    identbox.generate("sparse_balls", "bare.h5", n=12, latents_only=True)
    first, *others = (
        np.array(Image.open(preview(name)))[30:] for name in ("sparse_balls", "full.h5", "bare.h5")
    )
    assert all((first == other).all() for other in others)


def test_a_sheet_shows_the_rows_own_images():
    sheet, row = Image.open(preview("hues_content")), identbox.stream("hues_content")[1]
    assert (tile(sheet, 3) == row["images"][1, 1:-1, 1:-1]).all()


def test_a_tile_names_categories():
    row = Row({"latents": np.array([[1.0, -0.001]]), "targets": np.array([[False, True]])}, [np.zeros(2)])
    metadata = Metadata(("shape", "x"), ("a",), (), "", categorical_factors={"shape": ["cube", "cone"]})
    tile = view_tile(row, 0, "", metadata)
    assert (tile.values, tile.highlighted) == ({"shape": "cone", "x": "0.00"}, {"x"})


def test_a_traversal_moves_one_factor_across_its_range():
    Path("a.yaml").write_text(
        yaml.safe_dump(config({"x0": 0.5, "y0": 0.5}, 1, {"type": "balls", "count": 1}))
    )
    sheet = Image.open(preview("a.yaml", "--traverse"))
    centres = np.array([np.mean(np.nonzero(tile(sheet, across)[..., 0] < 99), axis=1) for across in range(8)])
    np.testing.assert_allclose(centres[:, 0], 110.5, atol=1)
    np.testing.assert_allclose(centres[:, 1], np.linspace(0, 222, 8), atol=4)


def test_a_sheet_can_be_a_pdf_without_loss():
    content = preview("sparse_balls", "-n", 2, "--resolution", 32, "-o", "a.pdf").read_bytes()
    assert content.startswith(b"%PDF") and b"/Image" in content and b"DCTDecode" not in content


def test_animations_have_a_frame_a_step():
    assert Image.open(preview("sequence", "-n", 2, "--resolution", 32, "-o", "a.gif")).n_frames == 8
    assert Image.open(preview("sparse_mlp", "--traverse", "-o", "b.gif")).n_frames == 24


def test_a_value_on_a_sheet_is_nearest_to_its_own_name():
    ink = (np.array(draw_sheet("", [[Tile(np.zeros(2), "", {"a": "1", "b": "2"})]]))[268:] < 200).any(
        axis=(0, 2)
    )
    gaps = np.diff(np.flatnonzero(ink))
    own, between, _ = gaps[gaps > 2]
    assert between > 3 * own


def test_distributions_are_grouped_by_split_and_environment():
    drawn = open_subject("shifts", Overrides(), "auto").groups
    assert list(drawn) == [
        "train: observational",
        "train, test_soft: soft",
        "val, test: observational",
        "test_hard: hard",
        "test_shift: shift",
    ]
    assert (drawn["test_hard: hard"][..., 7] == 0.8).all()
    stored = open_subject(str(identbox.generate("shifts", latents_only=True)), Overrides(), "auto").groups
    assert len(stored["train: observational"]) + len(stored["train: soft"]) == 64


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["sparse_balls", "-o", "a.jpg"], "End it in"),
        (["sparse_balls", "--traverse", "-o", "a.html"], ".png or .gif"),
        (["sparse_balls", "--split", "trian"], "Did you mean 'train'?"),
        (["gone.h5"], "No such file"),
        (["gone.h5", "--seed", 1], "change a config, not a dataset"),
    ],
)
def test_wrong_previews(arguments, cause):
    result = run_cli("preview", *arguments)
    assert result.exit_code == 2 and cause in result.stderr
