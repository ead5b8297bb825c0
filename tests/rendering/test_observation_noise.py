from dataclasses import dataclass

import numpy as np
import pytest
from scipy import stats
from support import config, refusal, run_cli

import identbox
from identbox.config.loader import load_config
from identbox.config.overrides import Overrides
from identbox.generation import planning
from identbox.reports.subject import open_subject

NOISY = {"scene.noise": 0.1}


def grey_scene():
    @dataclass(frozen=True)
    class Grey(identbox.Scene):
        factors = (identbox.Factor("z0"),)

        @property
        def outputs(self):
            return {
                "images": identbox.Output((32, 32, 3), "uint8"),
                "label": identbox.Output((1,), "float64"),
            }

        def observe(self, factors):
            return {"images": np.full((len(factors), 32, 32, 3), 128, np.uint8), "label": factors}

    return Grey


def test_it_is_gaussian_and_independent_between_views_splits_and_seeds():
    scm = config({"z0": 0}, scene="linear", views={"a": {}, "b": {}}, splits={"train": 2000, "test": 2000})
    drawn = [
        identbox.stream(scm, split, seed=seed, overrides=NOISY).array("vectors")[:, view].ravel()
        for split, seed, view in (("train", 0, 0), ("train", 0, 1), ("test", 0, 0), ("train", 1, 0))
    ]
    assert stats.kstest(np.ravel(drawn), "norm", (0, 0.1)).pvalue > 0.001
    np.testing.assert_allclose(np.corrcoef(drawn), np.eye(4), atol=0.04)


@pytest.mark.slow
def test_a_resumed_file_a_stream_and_a_preview_agree(monkeypatch):
    monkeypatch.setattr(planning, "rows_per_shard", lambda *_: 3)
    scm = config({"z0": "normal(0, 1)"}, 8, grey_scene()(), views={"a": {}, "b": {}})
    for shard in ("1/2", None, None):  # the last two probe for an edited scene
        identbox.generate(scm, "a.h5", overrides=NOISY, shard=shard, workers=1)
    stored, streamed = identbox.load("a.h5"), identbox.stream(scm, overrides=NOISY)
    images = stored.array("images")
    assert images.std() == pytest.approx(25.5, rel=0.02)
    assert (stored.array("label") == stored.array("latents")).all()
    assert (images == streamed.array("images")).all() and (images[7] == streamed[7]["images"]).all()


@pytest.mark.slow
def test_rerendering_and_previews_repeat_it():
    path = str(identbox.generate("sparse_balls", n=100, overrides=NOISY, workers=2))
    assert run_cli("verify", path, "--rerender", 6).exit_code == 0
    shown = open_subject("sparse_balls", Overrides(overrides=NOISY), "auto").rows("train", 3, 2)
    assert (shown["images"][2].observations == identbox.load(path)[2]["images"]).all()


def test_masks_and_depth_stay_exact():
    clean, noisy = (identbox.stream("two_objects", resolution=32, overrides=o)[0] for o in ({}, NOISY))
    assert [name for name in clean if (clean[name] != noisy[name]).any()] == ["images"]


def test_none_leaves_no_trace_and_a_plug_ins_own_setting_wins():
    @dataclass(frozen=True)
    class Own(grey_scene()):
        noise: float = 0.5

    for scene in ("mlp", grey_scene()()):
        assert (
            "noise:"
            not in load_config(config({"z0": 0}, 1, scene), Overrides(overrides="scene.noise=0")).text
        )
    assert (identbox.stream(config({"z0": 0}, 1, Own()), overrides=NOISY)[0]["images"] == 128).all()


def test_render_adds_it_by_row():
    two, three = (identbox.render({"z0": [0] * n}, {"type": "linear", "noise": 1}) for n in (2, 3))
    assert (two == three[:2]).all() and (two[0] != two[1]).all()


def test_levels_are_refused_for_images():
    assert "fraction of full scale" in refusal("sparse_balls", overrides={"scene.noise": 5})
