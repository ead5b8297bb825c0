"""The standard baselines: each identifies its own setting, takes any observation, and says what it lacks."""

import shutil
import subprocess
import sys

import h5py
import numpy as np
import pytest
from pytest import approx

import identbox
from identbox.common.progress import no_progress
from identbox.learners.baseline import learn
from identbox.learners.examples import Pairs

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore::identbox.IdentboxWarning")

TRAINED = ("beta_vae", "slow_vae", "ada_gvae", "ivae", "interventional", "lejepa", "citris", "ilcm")
IN_TURN = {"environments": "all", "balanced": True}
MIXED = {"scene": {"type": "linear", "dim": 3, "seed": 1}, "splits": {"train": 3000, "test": 500}}
CONFIGS = {
    "one_changes": {
        **MIXED,
        "model": {"z0..z2": "uniform(-1, 1)"},
        "views": {"a": {}, "b": {"intervene": {"targets": ["z0", "z1", "z2"], "value": "uniform(-1, 1)"}}},
    },
    "segments": {
        **MIXED,
        # Over all environments the variances are equal, which leaves the principal axes open.
        "parameters": {"spread": [[2, 1, 0.3], [0.3, 2, 1], [1, 0.3, 2], [1, 1, 1]]},
        "environments": {"s0..s3": {}},
        "model": {"z0..z2": "normal(0, spread[environment])"},
        "splits": {"train": {"size": 4000, **IN_TURN}, "test": {"size": 500, **IN_TURN}},
    },
    # The environments are in another order than the variables, and the observational one is not the first.
    "chain": {
        **MIXED,
        "model": {"z0": "normal(0, 1)", "z1": "normal(0.6 * z0, 1)", "z2": "normal(-0.6 * z1, 1)"},
        "environments": {
            "a": {"do": {"z1": "normal(2, 1)"}},
            "plain": {},
            "b": {"do": {"z2": "normal(-2, 1)"}},
            "c": {"do": {"z0": "normal(2, 1)"}},
        },
        "splits": {"train": {"size": 12_000, **IN_TURN}, "test": 500},
    },
    # z0 is an ancestor of z2, but no parent.
    "counterfactuals": {
        **MIXED,
        "model": {"z0": "normal(0, 1)", "z1": "normal(0.8 * z0, 0.6)", "z2": "normal(-0.8 * z1, 0.6)"},
        "views": {"a": {}, "b": {"intervene": {"targets": [[], "z0", "z1", "z2"], "value": "normal(0, 1)"}}},
    },
    "laplace_steps": {
        **MIXED,
        "scene": {"type": "mlp", "dim": 3, "seed": 1},
        "model": {"z0..z2": "normal(0, 1)"},
        "sequence": {"steps": 2, "transition": {"z0..z2": "laplace(prev.z0..z2, 1 / 6)"}},
    },
    "content": {
        **MIXED,
        "model": {"z0..z2": "normal(0, 1)"},
        "views": {"a": {}, "b": {"set": {"z2": "normal(z2, 1)"}}},
        "blocks": {"content": ["z0", "z1"], "style": ["z2"]},
    },
    "gaussian_pairs": {
        "extends": "gaussian_pairs",
        "splits": {"train": 3000, "test": 500},
    },
    "dynamics": {
        **MIXED,
        "model": {"z0..z2": "normal(0, 1)"},
        "sequence": {
            "steps": 3,
            "transition": {
                "z0": "normal(0.8 * prev.z0, 0.2)",
                "z1": "normal(0.8 * prev.z0, 0.2)",
                "z2": "normal(0.6 * prev.z2 - 0.6 * prev.z1, 0.2)",
            },
            "intervene": {"targets": ["z0", "z1", "z2"], "probability": 0.2, "value": "normal(0, 1)"},
        },
    },
    "balls": {
        "extends": "sparse_balls",
        "scene": {"resolution": 32},
        "environments": {"plain": {}, "moved": {"do": {"x0": 0.5}}},
        "splits": {"train": {"size": 12, **IN_TURN}, "test": 12},
    },
}


def generate_file(config, path, **options):
    return identbox.generate(config, path, workers=1, audit=False, **options)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    torch.set_num_threads(1)
    folder = tmp_path_factory.mktemp("data")
    return {name: generate_file(config, folder / f"{name}.h5") for name, config in CONFIGS.items()}


def train_learner(name, file, seed=0, **options):
    return learn(name, file, options, splits=[None], rows=None, seed=seed, progress=no_progress).first


def score_with_graph(result, file, metrics):
    return identbox.evaluate(
        result.codes, file, metrics=metrics, threshold=0.1, intervals=False, **result.inputs
    )


def mcc(codes, file):
    return float(identbox.evaluate(codes, file, metrics="mcc", intervals=False)["mcc"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "data", "options"),
    [
        ("fastica", "one_changes", {}),
        ("slow_vae", "laplace_steps", {"steps": 300}),
        ("ada_gvae", "one_changes", {"steps": 400}),
        ("ivae", "segments", {"steps": 200}),
    ],
)
def test_a_learner_identifies_its_setting_and_the_principal_components_do_not(files, name, data, options):
    file = files[data]
    assert mcc(train_learner(name, file, **options).codes, file) > 0.97
    assert mcc(train_learner("raw", file).codes, file) < 0.9


@pytest.mark.slow
def test_interventions_give_the_variables_and_the_edges_directions(files):
    result = train_learner("interventional", files["chain"], steps=600)
    scores = score_with_graph(result, files["chain"], "mcc,shd,auroc")
    assert float(scores["mcc"]) > 0.97 and (float(scores["shd"]), float(scores["auroc"])) == (0, 1)


@pytest.mark.slow
def test_known_targets_give_the_variables_and_the_lagged_graph(files):
    result = train_learner("citris", files["dynamics"], steps=300)
    scores = score_with_graph(result, files["dynamics"], "mcc,lagged_shd")
    assert float(scores["mcc"]) > 0.97 and float(scores["lagged_shd"]) == 0


@pytest.mark.slow
def test_counterfactual_pairs_give_the_variables_the_graph_and_the_targets(files):
    result = train_learner("ilcm", files["counterfactuals"], steps=300)
    scores = score_with_graph(result, files["counterfactuals"], "mcc,shd,target_f1")
    assert float(scores["mcc"]) > 0.97 and float(scores["shd"]) == 0 and float(scores["target_f1"]) > 0.9


@pytest.mark.slow
def test_gaussian_pairs_give_the_latents_up_to_a_linear_map(files):
    file = files["gaussian_pairs"]
    learnt, raw = (
        float(identbox.evaluate(codes, file, metrics="r2", intervals=False)["r2"])
        for codes in (identbox.baseline("lejepa", file, steps=400), identbox.baseline("raw", file))
    )
    assert learnt > 0.87 and raw < 0.8


def test_the_distance_from_the_normal_is_the_epps_pulley_integral():
    from identbox.learners.gaussianity import distance_from_normal

    # For constant codes, it is the integral of (1 - g)² g, with g = exp(-t²/2).
    exact = np.sqrt(2 * np.pi) * (1 - 2 / np.sqrt(2) + 1 / np.sqrt(3))
    assert float(distance_from_normal(torch.zeros(4, 2))) == approx(exact, rel=0.02)
    assert distance_from_normal(torch.randn(5000, 2, generator=torch.Generator().manual_seed(0))) < 0.002


@pytest.mark.parametrize("codes", [1, 3, 40])  # 40 is more than a layer has units
def test_a_flow_knows_its_determinant_and_never_folds(codes):
    from identbox.learners.flows import ConvexLayer, Flow

    torch.manual_seed(0)
    flow, inputs = Flow(codes).double(), torch.randn(4, codes).double()
    with torch.no_grad():
        for parameter in flow.parameters():
            parameter += 0.1 * torch.randn_like(parameter)
    jacobians = torch.func.vmap(torch.func.jacrev(lambda row: flow(row[None])[0][0]))(inputs)
    assert flow(inputs)[1].detach().numpy() == approx(jacobians.slogdet()[1].detach().numpy())

    layer = ConvexLayer(codes)
    layer.units.weight.data *= 10
    first, second = torch.randn(2, 500, codes)
    assert ((layer(first)[0] - layer(second)[0]) * (first - second)).sum(dim=1).min() > 0


def test_contrasting_distances_keeps_content_alone(files):
    codes = train_learner(
        "contrastive", files["content"], similarity="L2", dim=2, steps=200, batch_size=128
    ).codes
    scores = identbox.evaluate(codes, files["content"], metrics="r2", intervals=False)["r2"].per_block
    assert scores["content"] > 0.9 and scores["style"] < 0.1


def test_a_large_beta_leaves_the_codes_at_the_prior(files):
    spreads = [
        train_learner("beta_vae", files["content"], beta=beta, steps=150).codes.std() for beta in (1, 1000)
    ]
    assert spreads[0] > 0.5 and spreads[1] < 0.1


@pytest.mark.slow
@pytest.mark.parametrize("name", ["raw", "fastica", *TRAINED])
def test_codes_of_images_depend_on_the_seed_and_not_on_the_latents(files, name):
    with h5py.File(shutil.copy(files["balls"], "blind.h5"), "r+") as file:
        file["train/latents"][...] = 0
        if name != "citris":  # it declares the targets
            file["train/targets"][...] = file["train/targets"][...][..., ::-1]
    options = {"steps": 2, "device": "cpu"} if name in TRAINED else {}
    codes = identbox.baseline(name, files["balls"], **options)
    assert codes.shape == (12, 2, 1 if name == "interventional" else 4) and codes.std(axis=0).all()
    assert np.array_equal(codes, identbox.baseline(name, "blind.h5", **options))
    assert not np.array_equal(codes, identbox.baseline(name, "blind.h5", seed=1, **options))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
@pytest.mark.parametrize("name", [*TRAINED, "sparse", "contrastive"])
def test_a_gpu_trains_from_the_seed_and_leaves_the_callers_random_numbers(files, name):
    before = torch.cuda.get_rng_state()
    first, second = (identbox.baseline(name, files["balls"], steps=2, device="cuda") for _ in range(2))
    assert first == approx(second, abs=0.05 * first.std()) and torch.equal(before, torch.cuda.get_rng_state())


def test_components_that_the_data_lacks_are_left_out():
    file = generate_file(
        {**CONFIGS["content"], "scene": {"type": "linear", "dim": 3, "out_dim": 8}}, "wide.h5", n=200
    )
    codes = identbox.baseline("raw", file, dim=8, split="train")
    assert np.cov(codes.reshape(400, -1).T) == approx(np.eye(3), abs=1e-6)


@pytest.mark.slow
def test_the_linear_learners_need_no_pytorch(files):
    program = (
        "import sys, identbox; identbox.baseline('fastica', sys.argv[1]); assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program, files["one_changes"]], check=True)


@pytest.mark.parametrize("dim", [2, 3, 7])
def test_citris_takes_any_number_of_codes_and_learns_the_assignment_of_spare_ones_alone(files, dim):
    from identbox.learners.citris import Citris

    result = train_learner("citris", files["dynamics"], dim=dim, steps=2)
    assert result.inputs["lagged_graph"].shape == (dim, dim)
    model = Citris(np.eye(3, dtype="f"), dim, 3)
    assert len(model.logits) == max(dim - 3, 0) and model.fixed.argmax(dim=1).tolist() == [0, 1, 2][:dim]


def test_pairs_never_span_two_rows():
    pairs = Pairs(np.arange(6).reshape(2, 3, 1))
    assert pairs[np.arange(len(pairs))][..., 0].tolist() == [[0, 1], [1, 2], [3, 4], [4, 5]]


def test_only_the_codes_that_changed_least_are_averaged():
    from identbox.learners.ada_gvae import average_shared_codes
    from identbox.learners.networks import gaussian

    means, scales = torch.tensor([[0.0, 0, 0], [0.2, 3, 0]]), torch.tensor([[1.0, 1, 1], [1, 1, 2]])
    averaged = average_shared_codes(gaussian(means, scales))
    assert averaged.mean.numpy() == approx(np.array([[0.1, 0, 0], [0.1, 3, 0]]))
    assert averaged.variance.numpy() == approx(np.array([[1, 1, 2.5], [1, 1, 2.5]]))


@pytest.mark.parametrize(
    ("name", "data", "options", "message"),
    [
        ("slow_vae", "segments", {}, "has one view, and 'slow_vae' compares views"),
        ("ada_gvae", "segments", {}, "has one view"),
        ("lejepa", "segments", {}, "has one view"),
        ("lejepa", "content", {"weight": 1}, "weight: expected a number below 1"),
        ("citris", "segments", {}, "has one view"),
        ("citris", "content", {}, "no factor is a target in only some steps"),
        ("ilcm", "segments", {}, "has one view"),
        ("ilcm", "dynamics", {}, "has 3 views, and 'ilcm' takes one before and one after"),
        ("ilcm", "content", {"dim": 51}, "its limit is 50"),
        ("ivae", "content", {}, "do not come from several environments"),
        ("interventional", "content", {}, "do not come from several environments"),
        ("interventional", "segments", {}, "has no intervened environment"),
        ("beta_vae", "content", {"beta": -1}, "beta: expected a number above 0"),
        ("slow_vae", "content", {"rate": "6"}, "rate: expected a number above 0"),
        ("fastica", "content", {"dim": 0}, "--dim: expected a whole number"),
        ("contrastive", "content", {"similarity": "l1"}, "there is no 'l1'"),
        ("contrastive", "content", {"shared": "no"}, "expected true or false"),
    ],
)
def test_what_is_lacking_is_named(files, name, data, options, message):
    with pytest.raises(identbox.InputError, match=message):
        identbox.baseline(name, files[data], **options)


@pytest.mark.parametrize(
    ("name", "environments", "advice"),
    [
        ("interventional", 2, "--targets"),
        ("ivae", 1, "--column environment"),
        ("slow_vae", 1, "--column row"),
    ],
)
def test_advice_on_converted_data_names_options_of_convert(tmp_path, name, environments, advice):
    latents = np.random.default_rng(0).normal(size=(20, 2))
    arrays = {"vectors": latents, "latents": latents, "environment": np.arange(20) % environments}
    with pytest.raises(identbox.InputError, match=advice):
        identbox.baseline(name, identbox.convert(arrays, tmp_path / "converted.h5"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("first", "message"),
    [({"z2": 0}, "has no observational environment"), ({"z0": 0, "z2": 0}, "'a' has 2 targets")],
)
def test_interventions_outside_the_papers_setting_are_refused(first, message):
    config = CONFIGS["chain"] | {"environments": {"a": {"do": first}, "b": {"do": {"z1": 0}}}}
    with pytest.raises(identbox.InputError, match=message):
        identbox.baseline("interventional", generate_file(config, "changed.h5", n=12))
