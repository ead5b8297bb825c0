"""Animations of worlds, and of counterfactual pairs."""

from pathlib import Path

import numpy as np
import pytest
import yaml
from PIL import Image, ImageSequence
from support import run_cli, world

import identbox
from identbox.config.overrides import Overrides
from identbox.reports import animations
from identbox.reports.subject import open_subject


@pytest.fixture(autouse=True)
def world_file(in_a_folder_of_its_own):
    Path("world.yaml").write_text(yaml.safe_dump(world()))


@pytest.mark.slow
@pytest.mark.parametrize(("fps", "frames", "milliseconds"), [(12, 13, 1080), (120, 5, 120)])
def test_a_world_plays_at_its_own_rate(fps, frames, milliseconds):
    rate = f"sequence.dynamics={{type: rigid_body, fps: {fps}}}"
    assert run_cli("preview", "world.yaml", "-n", 1, "--set", rate, "-o", "a.gif").exit_code == 0
    durations = [frame.info["duration"] for frame in ImageSequence.Iterator(Image.open("a.gif"))]
    assert (len(durations), sum(durations)) == (frames, milliseconds) and min(durations) >= 20


@pytest.mark.slow
def test_a_row_stands_beside_its_twin_with_the_true_labels(monkeypatch):
    monkeypatch.setattr(animations, "draw_grid", lambda title, tiles, subtitles: tiles)
    do = ["friction={value: 0, when: step >= 3}"]
    frames = animations.animate_views(
        open_subject("world.yaml", Overrides(n=1, do=do), "auto"), "train"
    ).frames
    for side, row in enumerate(identbox.stream("world.yaml", do=each)[0] for each in (None, do)):
        tiles = [frame[side] for frame in frames]
        assert np.array_equal([tile.observation for tile in tiles], row["images"])
        assert [t.values["force_x"] for t in tiles] == [f"{x:.2f}" for x in row["actions"][:, 0]]
        assert [t.values["reward"] for t in tiles] == [f"{x:z.2f}" for x in row["reward"]]
        assert [t.values["terminated"] == "yes" for t in tiles] == row["terminated"].tolist()
    assert [tile.heading for tile in frames[0]] == ["row 0, factual", "row 0, counterfactual"]
    assert frames[2][0].values == frames[2][1].values and frames[3][1].values["friction"] == "0.00"
    assert [tile.highlighted for tile in frames[3]] == [set(), {"friction"}]
