import itertools

import numpy as np
import pytest
from scipy import stats
from support import column

import identbox
from identbox.config.loader import load_config, load_stored_config
from identbox.config.lookup import bundled_configs

pytestmark = pytest.mark.filterwarnings("ignore::identbox.IdentboxWarning")

BLOCKS = {
    "positions": ["pos_x", "pos_y", "pos_z"],
    "rotations": ["rot_z", "rot_x", "spot_angle"],
    "hues": ["object_hue", "spot_hue", "background_hue"],
}
# What varies in m1 and in m2 when the block is view-specific.
VIEW_SPECIFIC = {
    "positions": ("pos_z", "pos_y"),
    "rotations": ("rot_z", "rot_x"),
    "hues": ("background_hue", "object_hue"),
}


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("blocks", list(itertools.permutations(BLOCKS)), ids="_".join)
def test_published_distributions(blocks, causal):
    """Under the paper's model, each value's conditional CDF is uniform and independent of the others."""
    name = "_".join(blocks) + "_causal" * causal
    sample = identbox.sample(name, n=6000)
    content, style, specific = (BLOCKS[block] for block in blocks)
    parents = {content[0]: content[1], style[0]: style[1], style[2]: content[2]} if causal else {}

    def ranks(values, mean=None):
        return (values + 1) / 2 if mean is None else stats.truncnorm.cdf(values, -1 - mean, 1 - mean, mean)

    noise = [
        ranks(column(sample, f), column(sample, parents[f]) if f in parents else None)
        for f in content + style
    ]
    noise += [ranks(column(sample, factor, 1), column(sample, factor)) for factor in style]
    for view, varying in enumerate(VIEW_SPECIFIC[blocks[2]]):
        noise.append(ranks(column(sample, varying, view)))
        assert not any(column(sample, factor, view).any() for factor in specific if factor != varying)
    assert min(stats.kstest(values, "uniform").pvalue for values in noise) > 1e-4
    np.testing.assert_allclose(np.corrcoef(noise), np.eye(11), atol=0.055)
    assert all((column(sample, factor) == column(sample, factor, 1)).all() for factor in content)
    model = load_config(name).model
    assert {split.name: split.size for split in model.splits.values()} == {
        "train": 250_000,
        "val": 10_000,
        "test": 10_000,
    }
    assert model.view_names == ("m1", "m2")
    assert load_config(name).view_options == ({"material": "metal"}, {"material": "rubber"})
    assert list(model.blocks.values()) == [tuple(content), tuple(style), tuple(specific)]


@pytest.mark.slow
@pytest.mark.parametrize("name", bundled_configs())
def test_the_stored_config_gives_the_same_latents(name):
    original = load_config(name)
    assert original.description
    assert load_stored_config(original.text).text == original.text
    with open("stored.yaml", "w", encoding="utf-8") as file:  # noqa: PTH123
        file.write(original.text)
    short = {"sequence.steps": 8, "sequence.burn_in": 2} if len(original.model.view_names) > 100 else None
    if bundled_configs()[name].parent.name == "worlds":
        short = {"sequence.steps": 2}
    for split in original.model.splits:
        stored, bundled = (identbox.sample(scm, split, 20, overrides=short) for scm in ("stored.yaml", name))
        assert (stored.values == bundled.values).all()
