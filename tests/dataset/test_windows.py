"""`window=` on `load` and `stream`."""

import pickle
import tracemalloc

import h5py
import numpy as np
import pytest
from support import ROOT

import identbox
from identbox.dataset import streams as streamed
from identbox.rendering.renderer import Renderer

pytestmark = pytest.mark.filterwarnings("ignore::identbox.IdentboxWarning")

VIDEO = {
    "scene": {"type": "balls", "count": 1, "resolution": 32, "noise": 0.05},
    "splits": {"train": {"size": 6, "environments": "all", "balanced": True}},
    "hidden": {"wind": "uniform(-0.1, 0.1)"},
    "model": {"x0": "uniform(0, 1)", "y0": "uniform(0, 1)"},
    "modalities": {
        "caption": {
            "type": "text",
            "templates": ["Wind to the {side}."],
            "slots": {"side": {"index": "wind > 0", "words": ["left", "right, café"]}},
        },
        "sensor": {"type": "linear", "inputs": ["wind", "x0"], "noise": 0.1},
    },
    "environments": {"windy": {}, "calm": {"do": {"wind": 0}}},
    "sequence": {
        "steps": 5,
        "transition": {
            "wind": "uniform(-0.1, 0.1)",
            "x0": "truncnormal(prev.x0 + wind, 0.1, 0, 1)",
            "y0": "truncnormal(prev.x0, 0.1, 0, 1)",
        },
        "intervene": {"targets": ["x0", "y0"], "probability": 0.3},
    },
}
LONG = {
    "scene": {"type": "linear", "dim": 1, "out_dim": 256, "noise": 0.1},
    "splits": {"train": 3},
    "model": {"z0": "normal(0, 1)"},
    "sequence": {"steps": 1000, "transition": {"z0": "prev.z0 + 1"}},
}


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return identbox.generate(VIDEO, tmp_path_factory.mktemp("data") / "video.h5", workers=1)


@pytest.fixture(params=["load", "stream"])
def opened(request, path):
    return lambda **options: getattr(identbox, request.param)(
        path if request.param == "load" else VIDEO, **options
    )


def runs(path, window):
    """Cut by hand from the file, whose images have observation noise."""
    with h5py.File(path) as file:
        arrays = {name: array[()] for name, array in file["train"].items()}
    arrays |= {name: np.char.decode(a, "utf-8") for name, a in arrays.items() if a.dtype.kind == "S"}
    rows, steps = arrays["latents"].shape[:2]
    return [
        {name: a[row] if a.ndim == 1 else a[row, start : start + window] for name, a in arrays.items()}
        for row in range(rows)
        for start in range(steps - window + 1)
    ]


@pytest.mark.slow
@pytest.mark.parametrize("window", [1, 2, np.int64(5)])
def test_each_run_of_steps_is_a_row(path, opened, window):
    data, expected = opened(window=window), runs(path, window)
    assert len(data) == 6 * (6 - window)
    assert data.views == list(data.metadata.view_names) == [f"t{step}" for step in range(window)]
    assert data.array_names == [
        "caption",
        "environment",
        "hidden",
        "hidden_targets",
        "images",
        "latents",
        "sensor",
        "targets",
    ]
    np.testing.assert_equal(data[-1], expected[-1])
    np.testing.assert_equal(list(data), expected)
    for name in data.array_names:
        np.testing.assert_array_equal(
            data.array(name), np.array([row[name] for row in expected]), strict=True
        )
    assert data.latents.loc[(5, data.views[-1]), "y0"] == expected[5]["latents"][-1, 1]
    with pytest.raises(IndexError):
        data[len(data)]


def test_the_graph_the_transform_and_pickling(opened):
    data = opened(window=2, transform=lambda row: row["images"].shape)
    assert data[7] == (2, 32, 32, 3)
    assert data.adjacency(lagged=True).tolist() == [[True, True], [False, False]]
    assert not data.adjacency().any()
    data = opened(window=2)
    row = data[7]
    np.testing.assert_equal(pickle.loads(pickle.dumps(data))[7], row)


def test_changing_a_row_changes_no_other(opened):
    data = opened(window=2)
    shared = data[1]["latents"][0].copy()
    data[0]["latents"][:] = 9
    assert (data[1]["latents"][0] == shared).all()


@pytest.mark.slow
@pytest.mark.parametrize("start_method", ["fork", "spawn"])
def test_a_data_loader(path, start_method):
    torch = pytest.importorskip("torch")
    both = torch.utils.data.ConcatDataset([identbox.load(path, window=2), identbox.stream(VIDEO, window=2)])
    batches = list(torch.utils.data.DataLoader(both, 8, num_workers=1, multiprocessing_context=start_method))
    captions = [pair for batch in batches for pair in zip(*batch.pop("caption"), strict=True)]
    assert captions == [tuple(row["caption"]) for row in runs(path, 2)] * 2
    for name in batches[0]:
        expected = [row[name] for row in runs(path, 2)] * 2
        np.testing.assert_array_equal(torch.cat([batch[name] for batch in batches]), expected)


def test_evaluate_scores_the_step_that_is_named(opened):
    data = opened(window=2)
    later = data.array("latents")[:, 1]
    assert identbox.evaluate(later, data, view="t1", metrics="mcc")["mcc"].value == pytest.approx(1)
    assert identbox.evaluate(later, data, view="t0", metrics="mcc")["mcc"].value < 0.95


def test_a_sequence_of_the_first_release():
    old = ROOT / "tests" / "release" / "0.1.0" / "video.h5"
    np.testing.assert_equal(list(identbox.load(old, window=2)), runs(old, 2))


@pytest.mark.slow
def test_a_window_costs_only_its_own_steps(monkeypatch):
    path = identbox.generate(LONG, "long.h5", workers=1)
    stored, stream, work = identbox.load(path, window=2), identbox.stream(LONG, window=2), []
    with h5py.File(path) as file:
        assert file["train/vectors"].chunks == (1, 16, 256)
    stored[0]
    tracemalloc.start()
    stored[1500]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1000 * 256 * 4 / 10
    for owner, name in ((Renderer, "render"), (streamed, "sample_rows")):
        real = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *args, name=name, real=real: work.append(name) or real(*args))
    for row in (2996, 0, 1500):
        np.testing.assert_equal(stream[row], stored[row])
    assert work == ["sample_rows", *["render"] * 6]


def test_an_endless_stream():
    data = identbox.stream(VIDEO, n=10**12, window=2)
    assert len(data) == 4 * 10**12
    np.testing.assert_equal(data[-1]["images"], identbox.stream(VIDEO, n=10**12)[-1]["images"][3:])
    for name in ("images", "latents"):
        with pytest.raises(identbox.InputError, match="in memory"):
            data.array(name)


def test_overlap_that_would_fill_the_memory_is_refused():
    with pytest.raises(identbox.InputError, match="1,002,000 windows of 500 steps"):
        identbox.stream(LONG, n=2000, window=500).array("latents")


def test_a_wrong_sequence_spoils_only_its_own_windows():
    scm = VIDEO | {"do": {"x0": "x0 + 2 * (environment == 0)"}}
    data = identbox.stream(scm, window=2)
    assert data[4]["environment"] == 1
    with pytest.raises(identbox.InputError, match="x0 leaves"):
        data[0]


@pytest.mark.parametrize(
    ("window", "cause"),
    [
        (6, "6 steps do not fit into sequences of 5"),
        *((w, "whole number from 1 to 5") for w in (0, -1, 2.5, True, "2")),
    ],
)
def test_a_wrong_window_is_refused(opened, window, cause):
    with pytest.raises(identbox.InputError, match=cause):
        opened(window=window)


def test_views_are_not_steps():
    with pytest.raises(identbox.InputError, match="not a sequence"):
        identbox.stream("sparse_balls", window=2)
    with pytest.raises(identbox.InputError, match="not a sequence"):
        identbox.load(identbox.generate("sparse_balls", latents_only=True), window=2)


def test_a_sequence_from_a_table_needs_no_graph():
    table = np.arange(30.0).reshape(3, 5, 2)
    scm = {
        "scene": {"type": "linear", "dim": 2},
        "splits": {"train": {"table": table}},
        "sequence": {"steps": 5},
    }
    for data in (
        identbox.stream(scm, window=2),
        identbox.load(identbox.generate(scm, "own.h5", workers=1), window=2),
    ):
        assert (data[5]["latents"] == table[1, 1:3]).all()


def test_a_first_window_samples_only_the_opening_and_later_ones_are_still_right(monkeypatch):
    scm = {**VIDEO, "sequence": {**VIDEO["sequence"], "steps": 48, "burn_in": 2}}
    whole, lengths, sample_rows = identbox.stream(scm)[0], [], streamed.sample_rows

    def record(model, *rest):
        lengths.append(model.timeline.steps)
        return sample_rows(model, *rest)

    monkeypatch.setattr(streamed, "sample_rows", record)
    windows = identbox.stream(scm, window=2)
    for start, sampled in ((0, [3]), (1, [3]), (2, [3, 48]), (46, [3, 48]), (0, [3, 48])):
        window = windows[start]
        assert lengths == sampled
        for name in ("latents", "hidden", "targets", "images", "sensor"):
            assert (window[name] == whole[name][start : start + 2]).all()
