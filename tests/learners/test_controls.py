"""The controls: a ceiling that sees the latents, a floor that never trains, and a frozen image model."""

import sys

import numpy as np
import pytest
from pytest import approx

import identbox

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore::identbox.IdentboxWarning")


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    torch.set_num_threads(1)
    folder = tmp_path_factory.mktemp("data")
    configs = {
        "vectors": {
            "scene": {"type": "mlp", "dim": 3},
            "model": {"z0": "normal(0, 1)", "z1": "normal(z0, 1)", "z2": 0},
            "splits": {"train": 1000, "test": 200},
        },
        "images": {
            "extends": "sparse_balls",
            "scene": {"resolution": 32},
            "splits": {"train": 4, "test": 20},
        },
    }
    return {
        name: identbox.generate(config, folder / f"{name}.h5", workers=1, audit=False)
        for name, config in configs.items()
    }


@pytest.mark.slow
def test_the_ceiling_gives_each_factor_in_its_own_column(files):
    codes = identbox.baseline("supervised", files["vectors"], steps=150)[:, 0]
    latents = identbox.load(files["vectors"], "test").array("latents")[:, 0]
    assert min(np.corrcoef(codes[:, index], latents[:, index])[0, 1] for index in range(2)) > 0.99
    assert abs(codes[:, 2]).mean() < 0.05  # the constant factor


def test_the_ceiling_is_right_where_an_angle_wraps_around(tmp_path):
    angles = np.random.default_rng(0).uniform(-1, 1, (500, 1))
    vectors = np.hstack([np.cos(np.pi * angles), np.sin(np.pi * angles)])
    file = identbox.convert({"vectors": vectors, "latents": angles}, tmp_path / "angles.h5", circular=["z0"])
    codes = identbox.baseline("supervised", file, steps=100, split="train")
    errors = (codes - identbox.load(file, "train").array("latents") + 1) % 2 - 1
    assert abs(errors).max() < 0.03


def test_the_ceiling_gives_a_categorical_factor_as_its_class():
    from identbox.common.progress import no_progress
    from identbox.learners.controls import SupervisedLearner
    from identbox.learners.training import Trainer

    examples = np.linspace(0, 2.99, 90, dtype=np.float32)[:, None]
    labels = np.float32([2, 0, 1])[examples.astype(int)]
    trainer = Trainer(100, 90, 0.01, torch.device("cpu"))
    model = trainer.fit(lambda: SupervisedLearner(examples, [3]), [examples, labels], 0, no_progress)
    assert trainer.encode(model, np.array([[0.5], [1.5], [2.5]])).tolist() == [[2], [0], [1]]


@pytest.mark.parametrize("data", ["vectors", "images"])
def test_the_floor_depends_on_its_seed_and_leaves_the_callers_random_numbers(files, data):
    before = torch.get_rng_state()
    first, again, other = (
        identbox.baseline("untrained", files[data], dim=2, seed=seed) for seed in (0, 0, 1)
    )
    assert np.array_equal(first, again) and not np.array_equal(first, other) and first.std(axis=0).all()
    assert torch.equal(before, torch.get_rng_state())


@pytest.mark.slow
def test_a_frozen_model_in_a_folder_gives_its_first_token(files, tmp_path):
    transformers = pytest.importorskip("transformers")
    config = transformers.Dinov2Config(
        hidden_size=8, num_hidden_layers=1, num_attention_heads=2, patch_size=8
    )
    network = transformers.Dinov2Model(config).eval()
    network.save_pretrained(tmp_path / "model")
    (tmp_path / "model" / "preprocessor_config.json").write_text(
        '{"image_processor_type": "BitImageProcessor", "image_mean": [0.5, 0.5, 0.5], "image_std": [2, 2, 2]}'
    )
    codes = identbox.baseline("pretrained", files["images"], model=tmp_path / "model", resolution=32)
    images = torch.tensor(identbox.load(files["images"], "test").array("images")[:, 1]).permute(0, 3, 1, 2)
    assert codes[:, 1] == approx(network((images / 255 - 0.5) / 2).pooler_output.detach().numpy(), abs=1e-4)
    with pytest.raises(identbox.InputError, match="model: cannot load"):
        identbox.baseline("pretrained", files["images"], model=tmp_path)


def test_a_frozen_model_names_what_it_lacks(files, monkeypatch):
    with pytest.raises(identbox.InputError, match="are not images"):
        identbox.baseline("pretrained", files["vectors"])
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(identbox.IdentboxError, match="Install the 'pretrained' extra"):
        identbox.baseline("pretrained", files["images"])
