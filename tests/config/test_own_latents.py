"""Latents from a table, and equations that are Python functions."""

import itertools
import json
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
from scipy import special
from support import column, config, draw, refusal, run_cli

import identbox

BALLS = {"type": "balls", "count": 1, "resolution": 32}
VALUES = np.random.default_rng(0).uniform(0, 1, (6, 2, 2))
FRAME = pd.DataFrame(
    {
        "row": np.repeat(range(6), 2),
        "view": ["before", "after"] * 6,
        "environment": np.repeat(["lab", "field", "lab"], 4),
        "x0": VALUES[..., 0].ravel(),
        "y0": VALUES[..., 1].ravel(),
    }
)


def from_table(table, scene=BALLS, **sections):
    return {"scene": scene, "splits": {"train": {"table": table}}, **sections}


def write_table(text, name="a.csv", encoding="utf-8"):
    Path(name).write_text(text, encoding=encoding)
    return name


@pytest.mark.parametrize(
    "make",
    [
        lambda: FRAME,
        lambda: FRAME.set_index(["row", "view"]),
        lambda: FRAME.drop(columns="row").sort_values("view", ascending=False, kind="stable"),
        lambda: FRAME.iloc[[0, 1, *range(11, 1, -1)], ::-1],
        lambda: write_table(FRAME.to_csv()),
        lambda: write_table(
            "My run\n\n" + FRAME.rename(columns=str.title).to_csv(sep=";", decimal=","), encoding="utf-16"
        ),
        lambda: FRAME.to_parquet("a.parquet") or "a.parquet" if pytest.importorskip("pyarrow") else None,
        lambda: np.savez("a.npz", **{k: np.array(v.tolist()) for k, v in FRAME.items()}) or "a.npz",
    ],
)
def test_every_form_of_a_table_gives_the_same_values_exactly(make):
    sample = identbox.sample(from_table(make()))
    assert (sample.values == VALUES).all() and sample.views == ["before", "after"]
    assert [sample.environment_names[index] for index in sample.environment] == ["lab"] * 2 + [
        "field"
    ] * 2 + ["lab"] * 2


def test_arrays_take_the_scenes_factors_or_the_columns_given():
    np.save("a.npy", VALUES)
    assert (identbox.sample(from_table("a.npy")).values == VALUES).all()
    scm = {"splits": {"train": {"table": VALUES[:, 0], "columns": ["rot_x", "pos_x"]}}}
    assert (column(identbox.sample(scm), "pos_x") == VALUES[:, 0, 1]).all()
    numbered = identbox.sample(from_table({"latents": VALUES, "environment": [2, 0, 0, -1, 2, 2]}))
    assert numbered.environment.tolist() == [2, 0, 0, -1, 2, 2]
    named = identbox.sample(from_table({"shape": ["cone", "cube"]}, {"shapes": ["cube", "cone"]}))
    assert named.values.ravel().tolist() == [1, 0]


SHAPES = {"shapes": ["teapot", "mug"]}


@pytest.mark.parametrize(
    "first",
    [
        "mug,",
        "mug",
        "mug,?",
        ",(nan)",
        ",[-0.5]",
        "mug,-",
        "mug,m",
        ",0.5",
        "oops,oops",
        "mug,#DIV/0!",
        "mug,\nmug,\nmug,",
    ],
)
@pytest.mark.parametrize("title", ["", "Seed,5\n\n"])
def test_a_spoilt_first_row_is_no_title(first, title):
    table = write_table(f"{title}shape,pos_y\n{first}\nteapot,0.1\nmug,0.2\n")
    assert f"a.csv:{4 if title else 2}" in refusal(from_table(table, SHAPES))


def test_names_are_found_wherever_they_stand():
    frame = pd.DataFrame({"y0": [0.25], "x0": [0.75]})
    np.savetxt("b.csv", frame, header="my run\ny0 x0")
    np.savetxt("c.csv", frame, header="y0,x0", delimiter=",")
    for table in (
        "b.csv",
        "c.csv",
        frame.set_index("y0"),
        write_table("# x0 drifts\nn,y0,x0,n\na,0.25,0.75,b\n"),
    ):
        scm = {"scene": BALLS, "splits": {"train": {"table": table, "columns": ["x0", "y0"]}}}
        assert identbox.sample(scm).values.ravel().tolist() == [0.75, 0.25]
    assert identbox.sample(from_table(frame.y0)).factors == ["y0"]
    assert "column 2 holds numbers, but has no name" in refusal(from_table(write_table("x0,\n0.5,0.5\n")))
    scm["splits"]["train"]["table"] = write_table(",1,0\n0,0.25,0.75\n")
    assert "their order is unclear" in refusal(scm)


def test_a_table_of_one_column():
    assert identbox.sample(
        from_table(write_table("Shape\nMug\nteapot\n"), SHAPES)
    ).values.ravel().tolist() == [
        1,
        0,
    ]
    gap = write_table(pd.DataFrame({"x0": [0.5, None, 0.5]}).to_csv(index=False))
    assert "a.csv:3: cell 1 is empty" in refusal(from_table(gap))


@dataclass(frozen=True)
class Dice(identbox.Scene):
    factors = property(lambda self: (identbox.Factor("d\xe9", categories=("1", "2", "3")),))
    outputs = property(lambda self: {"index": identbox.Output((1,), "float32")})

    def observe(self, factors):
        return {"index": factors.astype("float32")}


@pytest.mark.parametrize(
    ("cells", "indices"),
    [(["1", "2"], [0, 1]), ([1, 3], [0, 2]), ([1.0, 2.0], [1, 2]), (["0", "2"], [0, 2]), ([0, 2], [0, 2])],
)
def test_names_of_classes_win_over_indices(cells, indices):
    frame = pd.DataFrame({"d\xe9": cells})
    for table in (frame, write_table(frame.to_csv().replace("\xe9", "e\u0301"))):
        assert identbox.sample(from_table(table, Dice())).values.ravel().tolist() == indices
    assert identbox.render(frame, Dice()).ravel().tolist() == indices


def test_whole_numbers_that_may_be_names_or_indices_are_refused():
    assert "may be the name '1' or an index" in refusal(from_table({"d\xe9": [1, 2]}, Dice()))
    assert "unknown d\xe9 '0'" in refusal(from_table({"d\xe9": ["3", "0"]}, Dice()))


@pytest.mark.parametrize(("cells", "indices"), [(["1", "2"], [0, 1]), ([0, 1], [0, 1]), ([2, None], [1, -1])])
def test_environments_named_by_numerals(cells, indices):
    table = pd.DataFrame({"x0": [0.5, 0.5], "environment": cells})
    assert identbox.sample(from_table(table, environments={"1": {}, "2": {}})).environment.tolist() == indices


def test_columns_choose_from_a_table_with_names_and_name_those_of_any_other():
    def values(table):
        return identbox.sample(
            {"scene": BALLS, "splits": {"train": {"table": table, "columns": ["y0", "x0"]}}}
        )

    stamped = FRAME.assign(timestamp=pd.date_range("2020-01-01", periods=12, freq="h"), note=None)
    for table in (
        stamped,
        write_table(stamped.to_csv()),
        {"latents": VALUES[..., ::-1], "timestamp": [1, 2]},
    ):
        assert (values(table).values == VALUES).all()
    assert "To leave it out" in refusal(from_table(stamped))
    np.savetxt("b.csv", VALUES[:, 0, ::-1])
    for table in ("b.csv", write_table(pd.DataFrame(VALUES[:, 0, ::-1]).to_csv())):
        assert (values(table).values == VALUES[:, :1]).all()
    assert values(write_table(pd.DataFrame([[0, 1], [1, 1]]).to_csv())).values.ravel().tolist() == [
        1,
        0,
        1,
        1,
    ]


@pytest.mark.parametrize(
    "table", [np.array([[0.9, 0.5]]), {"latents": [[0.9, 0.5]]}, pd.DataFrame([[0.9, 0.5]])]
)
@pytest.mark.parametrize(
    "sections",
    [
        {"model": {"y0": 0, "x0": 0}},
        {"random_model": {"variables": ["y0", "x0"]}},
        {"splits": {"test": {"table": np.zeros((1, 2)), "columns": ["y0", "x0"]}}},
    ],
)
def test_an_array_needs_columns_where_the_config_lists_another_order(table, sections):
    scm = {"scene": BALLS, **sections, "splits": {"train": {"table": table}, **sections.get("splits", {})}}
    assert "'columns: [y0, x0]'" in refusal(scm)
    scm["splits"]["train"]["columns"] = ["y0", "x0"]
    assert column(identbox.sample(scm), "y0") == 0.9


@pytest.mark.slow
def test_such_a_dataset_is_identified_by_its_latents_and_works_like_any_other():
    scm = from_table(FRAME, graph={"y0": ["x0"]}, blocks={"cause": ["x0"]})
    identbox.generate(scm, "a.h5", workers=1, shard="1/2")
    data = identbox.load(identbox.generate(scm | from_table(write_table(FRAME.to_csv())), "a.h5", workers=1))
    assert (data.array("images").reshape(12, 32, 32, 3) == identbox.render(FRAME[["x0", "y0"]], BALLS)).all()
    assert data.adjacency().tolist() == [[False, True], [False, False]] and data.blocks == {"cause": ["x0"]}
    np.testing.assert_equal(list(identbox.stream(scm)), list(data))
    with pytest.raises(identbox.InputError, match="its latents differ"):
        identbox.generate(scm | from_table(FRAME.assign(x0=FRAME.x0 / 2)), "a.h5")
    Path("a.csv").unlink()
    verified = run_cli("verify", "a.h5", "--rerender", 2).stdout
    assert "2 of its rows match" in verified and "cannot make them again" in verified
    assert run_cli("preview", "a.h5", "-o", "a.html").exit_code == 0
    stored = write_table(run_cli("info", "a.h5", "--config").stdout, "stored.yaml")
    assert "cannot make them again" in refusal(stored)
    with h5py.File("a.h5", "r+") as file:
        file["train/latents"][0, 0, 0] = 0.5
    assert not json.loads(run_cli("verify", "a.h5", "--json").stdout)["intact"]


@pytest.mark.slow
def test_an_exports_table_gives_its_dataset_again():
    first = identbox.load(identbox.generate("sparse_balls", n=5, workers=1))
    run_cli("export", "sparse_balls.h5", "-o", "shared")
    write_table("scene: balls\nsplits: {train: {table: train/latents.csv}}", "shared/again.yaml")
    again = identbox.stream("shared/again.yaml")
    assert again.latents.equals(first.latents) and (again[4]["images"] == first[4]["images"]).all()
    with pytest.raises(identbox.InputError, match="does not say what its causal graph is"):
        again.adjacency()
    assert "is not known" in run_cli("check", "shared/again.yaml").stdout
    assert run_cli("preview", "shared/again.yaml", "-n", 3, "-o", "a.html").exit_code == 0
    assert "the table has 5 rows" in refusal("shared/again.yaml", n=6)


def test_a_table_may_stand_beside_sampled_splits():
    scm = config(
        {"x0": "uniform(0, 1)", "y0": "x0"}, 3, BALLS, environments={"lab": {}, "field": {"do": {"x0": 0}}}
    )
    scm |= {"splits": {"train": 3, "test": {"table": FRAME}}, "views": {"after": {}, "before": {}}}
    test = identbox.sample(scm, "test")
    assert (test.values == VALUES[:, ::-1]).all()
    assert test.targets[:, 0].tolist() == [[hit, False] for hit in (False, False, True, True, False, False)]


@pytest.mark.parametrize(
    ("table", "sections", "cause"),
    [
        ("x0,y0\n0.5,0.5\n\n0.5,1.5\n", {}, "a.csv:4: y0 is 1.5"),
        ("x0,yy0\n0.5,0.5\n", {}, "unknown column 'yy0'. Did you mean 'y0'?"),
        ("x0,y0\n0.5,0.5\n0.5,\n", {}, "a.csv:3: cell 2 is empty"),
        ("0.5,0.5\n0.5,0.5\n", {}, "must have a header"),
        (FRAME.assign(x0=np.nan), {}, "the table, row 0: x0 is nan"),
        (FRAME.iloc[:-1], {}, "row 10: this row lacks some of the 2 views"),
        (FRAME.drop(columns="view"), {}, "Add a column 'view'"),
        (FRAME.assign(environment=range(12)), {}, "in different environments"),
        (np.zeros((4, 3)), {}, "name other factors with 'columns"),
        (np.zeros((0, 2)), {}, "holds no values"),
        (FRAME, {"views": {"a": {}, "b": {}}}, "the table's are before, after"),
        (FRAME, {"environments": {"lab": {}}}, "unknown environment 'field'"),
        (FRAME, {"do": {"x0": 0}}, "'do' cannot change the latents"),
        (VALUES[:, 0], {"views": {"a": {"set": {"x0": 0}}}}, "'set' cannot change the latents"),
        (FRAME, {"graph": {"x0": ["y0"], "y0": ["x0"]}}, "form a cycle"),
        (FRAME, {"graph": {"x0": ["y1"]}}, "unknown variable 'y1'"),
        (VALUES[:, 0], {"model": {"x0": 0, "y0": 0}, "graph": {}}, "'graph' is for tables"),
        (FRAME[["x0"]], {"model": {"x0": 0, "y0": 0}}, "differ in y0"),
    ],
)
def test_wrong_tables(table, sections, cause):
    assert cause in refusal(from_table(write_table(table) if isinstance(table, str) else table, **sections))


def test_a_function_gets_its_parents_and_the_noise_of_an_expression():
    written = {"z0": "normal(0, 1)", "z1": "z0 * z0 + normal(0, 1)"}
    functions = {**written, "z1": lambda z0, noise, power=2: z0**power + special.ndtri(noise)}
    views = {"a": {}, "b": {"do": {"z0": "z0 + 1"}}}
    expected, found = (identbox.sample(config(model, 50, views=views)) for model in (written, functions))
    assert (found.values == expected.values).all() and (found.adjacency() == expected.adjacency()).all()
    steps = {"steps": 3, "transition": {"z0": lambda prev_z0: prev_z0 + 1}}
    assert identbox.sample(config({"z0": 0}, 1, sequence=steps)).values.ravel().tolist() == [0, 1, 2]


def test_arguments_with_defaults_get_what_the_config_has():
    def step(prev_z0=1.0, environment=5, gain=1.0, power=1, noise=None):
        return (prev_z0 + gain * environment) ** power + noise

    function = partial(step, noise=0.0)
    assert draw(function, 1) == 6
    scm = config(
        {"z0": function},
        parameters={"gain": 10},
        environments={"a": {}, "b": {}},
        sequence={"steps": 3, "transition": {"z0": function}},
        splits={"train": {"size": 2, "environments": "all", "balanced": True}},
    )
    sample = identbox.sample(scm)
    assert sample.values[..., 0].tolist() == [[1, 1, 1], [11, 21, 31]] and sample.adjacency(lagged=True)[0, 0]
    replaced = identbox.sample(scm | {"do": {"z0": function}})
    assert replaced.values[..., 0].tolist() == [[0, 0, 0], [10, 20, 30]]


@pytest.mark.parametrize(
    "function",
    [
        lambda z0: z0 + 1e-9 * np.random.default_rng().normal(size=len(z0)),
        lambda: np.random.default_rng().normal(),
        lambda z0: np.random.default_rng(0).normal(size=len(z0)),
        lambda z0: z0 - z0.mean(),
        lambda z0: z0 - z0.min(),
        lambda z0: z0 > np.median(z0),
        lambda z0: np.sort(z0),
        lambda noise: np.cumsum(noise),
    ],
)
def test_a_function_that_is_not_of_one_row_alone_is_refused_everywhere(function):
    scm = config({"z0": "normal(0, 1)", "z1": function})
    rare = config(
        {"z0": "normal(0, 1)", "z1": 0},
        environments={"usual": {"weight": 1e6}, "rare": {"do": {"z1": function}}},
        splits={"train": {"size": 1, "environments": "all"}},
    )
    for call, given in itertools.product((identbox.stream, identbox.sample, identbox.generate), (scm, rare)):
        with pytest.raises(identbox.InputError, match=r"\['z1'\]: .*(second time|other rows)"):
            call(given, n=1)


def test_randomness_in_rare_rows_is_refused_when_they_are_sampled():
    rare = config({"z0": lambda noise: np.where(noise > 0.999, np.random.default_rng().random(), 0)})
    data = identbox.stream(rare, n=20_000)
    with pytest.raises(identbox.InputError, match="second time"):
        data[:]


def test_a_network_in_single_precision_passes_in_eval_mode_only():
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    layers = [torch.nn.Linear(1, 256), torch.nn.BatchNorm1d(256), torch.nn.Tanh(), torch.nn.Linear(256, 1)]
    network = torch.nn.Sequential(*layers)
    scm = config({"z0": "normal(0, 1)", "z1": lambda z0: network(torch.tensor(z0[:, None]).float())})
    assert "eval mode" in refusal(scm)
    network.eval()
    np.testing.assert_allclose(identbox.stream(scm)[7]["latents"], identbox.sample(scm).values[7], atol=1e-5)


@pytest.mark.slow
def test_a_dataset_from_a_function_is_identified_by_its_latents(capsys):
    def scm(gain):
        return config({"x0": "uniform(0, 1)", "y0": lambda x0: gain * x0}, 4, BALLS)

    for _ in range(2):
        identbox.generate(scm(0.5), "a.h5", workers=1)
    assert "nothing to do" in capsys.readouterr().err
    with pytest.raises(identbox.InputError, match="its latents differ"):
        identbox.generate(scm(0.25), "a.h5")
    assert "1 of its rows match" in run_cli("verify", "a.h5", "--rerender", 1).stdout
    assert "cannot make them again" in refusal(
        write_table(run_cli("info", "a.h5", "--config").stdout, "a.yaml")
    )
    unseeded = config({"z0": lambda noise: np.random.default_rng().random(len(noise))}, 4)
    with pytest.raises(identbox.InputError, match="other values the second time"):
        identbox.generate(unseeded, "b.h5", latents_only=True)


def test_a_function_reaches_a_cluster_through_its_latents(cluster):
    scm = config({"x0": lambda noise: noise / 2}, 4, BALLS)
    data = identbox.load(identbox.generate(scm, "a.h5", slurm=True, wait=True, partition="main"))
    np.testing.assert_equal(list(data), list(identbox.stream(scm)))


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda z9x: z9x, "unknown variable 'z9x'"),
        (lambda *parents: 0, "does not name its arguments"),
        (lambda z0: z0[:3], "must return one number for each of the 32 rows"),
        (lambda noise, **parents: noise + sum(parents.values()), "does not name its arguments"),
        (lambda z0: 1 / 0, "ZeroDivisionError"),
        (lambda z0: np.log(z0), "the function's value is not finite"),
    ],
)
def test_wrong_functions(function, cause):
    message = refusal(config({"z0": "normal(0, 1)", "z1": function}, 10))
    assert message.startswith("scm['model']['z1']") and cause in message


def test_overrides_take_tables_and_functions():
    swapped = identbox.sample(from_table(FRAME.assign(x0=0.5)), overrides={"splits.train.table": FRAME})
    assert (swapped.values == VALUES).all()
    fixed = identbox.sample(
        config({"z0": "normal(0, 1)"}), overrides={"do.z0": lambda noise: 0 * noise + 0.25}
    )
    assert (column(fixed, "z0") == 0.25).all()
    with pytest.raises(identbox.IdentboxError, match="For a function, pass overrides"):
        identbox.sample("hues_content", n=4, do={"pos_x": lambda noise: noise})
    with pytest.raises(identbox.IdentboxError, match=r"'table': ...} around it"):
        identbox.sample({"scene": BALLS, "splits": {"train": FRAME}})


def test_a_copy_would_lose_its_table_but_an_extension_keeps_it():
    source = Path(write_table(json.dumps(from_table(write_table(FRAME.to_csv()))), "own.yaml")).absolute()
    result = run_cli("new", "other/copy", "--from", source)
    assert result.exit_code == 2 and f"extends: {source}" in result.stderr
    Path("other").mkdir()
    assert (identbox.sample(write_table(f"extends: {source}", "other/copy.yaml")).values == VALUES).all()
