import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
import yaml
from exchange.foreign import save, with_a_mesh
from exchange.test_ident import multimodal
from explorer.serving import generated, pixels
from support import config, run_cli, world

import identbox
from identbox.common.factors import GROUND_TRUTH
from identbox.config.overrides import Overrides
from identbox.dataset.hdf5.attributes import write_text_checksums
from identbox.dataset.hdf5.reader import DatasetFile
from identbox.explorer import snippets, sources, watcher
from identbox.explorer.api import ExplorerApi, StaleRequestError
from identbox.explorer.review import review_answer
from identbox.explorer.sources import Filter, Query
from identbox.explorer.watcher import SourceWatcher
from identbox.rendering.scene import SceneFiles

pytestmark = pytest.mark.filterwarnings("ignore::identbox.IdentboxWarning")


@pytest.fixture
def explore():
    opened = []

    def start(source, **overrides):
        if isinstance(source, dict):
            Path("my model.yaml").write_text(yaml.safe_dump(source, sort_keys=False))
            source = "my model.yaml"
        opened.append(api := ExplorerApi(SourceWatcher(str(source), Overrides(**overrides), "auto")))

        def ask(topic, check_cancelled=lambda: None, **query):
            version = api.watcher.version_at(query.get("seed"))
            return api.answer(topic, Query(**{"version": version, "split": "train"} | query), check_cancelled)

        ask.model = lambda: ask("state", version="")["model"]
        ask.watcher = api.watcher
        return ask

    yield start
    for api in opened:
        api.close()


def assert_shows(side, row):
    assert (
        side["values"] == np.concatenate([row[n] for n in ("latents", "hidden") if n in row], axis=1).tolist()
    )
    assert [marks[: row["targets"].shape[1]] for marks in side["targets"]] == row["targets"].tolist()
    for view, shown in enumerate(side["shown"]):
        assert shown.keys() == row.keys() - {*GROUND_TRUTH}
        for name, observation in shown.items():
            if "image" in observation:
                assert np.array_equal(pixels(observation["image"]), row[name][view])
            elif "text" in observation:
                assert observation["text"] == row[name][view]
            else:
                np.testing.assert_allclose(observation["bars"], row[name][view], atol=1e-5, rtol=0)


CHAIN = config(
    {"z0": "normal(0, 1)", "z1..z2": "mvnormal([z0, u], 1)", "z3": "z2 + normal(0, 1)"},
    30,
    {"type": "linear", "dim": 4, "noise": 0.1},
    hidden={"u": "uniform(0, 1)"},
    do={"z3": "z3 + 1"},
)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "overrides", "query"),
    [
        ("shifts", {"n": 4, "resolution": 32}, {"do": {"season": 1.0, "pos_y": 0.31}, "environment": "hard"}),
        ("captions", {"n": 4, "resolution": 32, "seed": 3}, {"do": {"rot_z": 0.123456, "shape": 2.0}}),
        ("sequence", {"n": 4, "overrides": ["scene={resolution: 32, noise: 0.1}"]}, {"do": {"rot_z": -0.5}}),
        ("partial_views", {"n": 4}, {"do": {"z2": 1e-7}}),
        (
            "random_dag",
            {"n": 4, "overrides": ["scene={type: linear, dim: 20}", "seed=4"]},
            {"do": {"z7": 1.0}, "seed": str(2**63 + 1)},
        ),
        (CHAIN, {"do": ["z0..z1=normal(3, 1)"]}, {"do": {"z3": 0.0, "z1": -1.0}, "row": 27}),
        pytest.param(
            "tabletop",
            {"n": 1, "resolution": 32},
            {"do": {"lamp_x": 0.5}, "row": 0},
            marks=pytest.mark.blender,
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_page_shows_what_its_command_generates(explore, source, overrides, query):
    ask, query = explore(source, **overrides), {"row": 2, **query}
    dragged = ask("pair", **query, dragged=list(query["do"])[-1])
    assert dragged == ask("pair", **query)
    assert dragged["counterfactual"]["values"] != dragged["factual"]["values"]
    assert_shows(dragged["counterfactual"], generated(dragged["commands"]["sh"])[query["row"]])
    assert dragged["factual"] == ask("pair", **query | {"do": {}, "environment": None})["factual"]
    Path("copy.yaml").write_text(ask("yaml", **query)["yaml"])
    copy = identbox.sample("copy.yaml")
    values = copy.values if copy.hidden is None else np.concatenate([copy.values, copy.hidden], axis=2)
    assert values[query["row"]].tolist() == dragged["counterfactual"]["values"]


def test_a_long_sequence_is_sampled_as_far_as_it_is_shown(explore):
    sequence = {"steps": 60, "burn_in": 3, "transition": {"z0": "normal(prev.z0 + prev.z1, 1)"}}
    scm = config({"z0..z1": "normal(0, 1)"}, 2, "none", sequence=sequence)
    ask, twin = explore(scm), identbox.sample(scm, do={"z1": 1}).values[1]
    for view, steps in ((11, slice(12)), (12, slice(12, 24)), (59, slice(48, 60))):
        query = {"row": 1, "view": view, "do": {"z1": 1.0}, "dragged": "z1"}
        assert ask("pair", **query)["counterfactual"]["values"] == twin[steps].tolist()
    assert ask("population", view=12)["charts"]
    assert len(ask.watcher.load_at(None).source.truth(Query(split="train"), 0, False).values) == 12


@pytest.mark.slow
@pytest.mark.parametrize("split", ["a.b c", "lr=0.1"])
def test_an_environment_is_copied_for_any_name_of_a_split(explore, split):
    environments = {"on": {"do": {"z0": "normal(5, 1)"}}}
    ask = explore(
        CHAIN
        | {
            "environments": environments,
            "splits": {"train": {"size": 3, "environments": "all", "balanced": True}, split: 3},
        },
        n=6,
    )
    pair = ask("pair", split=split, environment="on", row=5)
    assert (pair["factual"]["environment"], pair["counterfactual"]["environment"]) == (None, "on")
    assert_shows(pair["counterfactual"], generated(pair["commands"]["sh"], split)[5])


def test_a_seed_draws_its_own_model_and_one_that_fails_is_dropped(explore):
    ask = explore("random_dag", n=2)
    own, other = ask.model(), ask("state", version="", seed="7")["model"]
    assert (own["seed"], other["seed"]) == ("0", "7") and own["variables"] != other["variables"]
    refused = ask("state", seed="x")
    assert refused["seed"] is None and refused["model"] == own and "seed x cannot" in refused["notice"]
    with pytest.raises(StaleRequestError):
        ask("pair", seed="7", version=own["version"])


WORDS = [
    *(
        "a",
        "--do",
        "x=-0.5",
        "x=uniform(0, 1)",
        "k=[a]",
        "C:\\My models\\a&b (2).yaml",
        "x=a if b > 0 else c",
    ),
    *("x=%PATH% % 2", 'k="a & b"', "k='$HOME `a'", "a^b|c", "it\u2019s $5", "@a;b", "a\\%b"),
]


def test_commands_are_quoted_for_windows(monkeypatch):
    monkeypatch.setattr(snippets, "IS_WINDOWS", True)
    assert snippets.shell_commands(WORDS[:7]) == {
        "Windows": 'a --do x=-0.5 "x=uniform(0, 1)" "k=[a]" "C:\\My models\\a&b (2).yaml" '
        '"x=a if b > 0 else c"'
    }
    assert snippets.shell_commands(WORDS[7:]) == {
        "cmd.exe": """\
"x="^%"PATH"^%" "^%" 2" "k=""a & b""\" "k='$HOME `a'" "a^b|c" "it\u2019s $5" "@a;b" "a\\\\"^%"b\"""",
        "PowerShell 7": """\
"x=%PATH% % 2" 'k="a & b"' 'k=''$HOME `a''\' "a^b|c" 'it\u2019\u2019s $5' "@a;b" "a\\%b\"""",
    }


@pytest.mark.skipif(not shutil.which("pwsh"), reason="PowerShell is not installed")
def test_powershell_reads_the_words_back(monkeypatch):
    monkeypatch.setattr(snippets, "IS_WINDOWS", True)
    words = [sys.executable, "-c", "import sys, json; print(json.dumps(sys.argv[1:]))", *WORDS]
    Path("a.ps1").write_text("& " + snippets.shell_commands(words)["PowerShell 7"], encoding="utf-8")
    assert json.loads(subprocess.check_output(["pwsh", "-NoProfile", "a.ps1"])) == WORDS


def test_sliders_suit_their_variables(explore):
    model = {"shape": "categorical([1, 1])", "rot_z": "0", "pos_x": "uniform(0, 0.1)"}
    hidden = {"coin": "bernoulli(0.5)", "tiny": "uniform(0, 0.001)", "fixed": "5"}
    ask = explore(config(model, 9, {"shapes": ["cube", "cone"]}, hidden=hidden))
    assert {v["name"]: (v["kind"], v["low"], v["high"], v["step"]) for v in ask.model()["variables"]} == {
        "shape": ("categorical", 0, 1, 1),
        "rot_z": ("circular", -1, 1, 0.01),
        "pos_x": ("continuous", -1, 1, 0.01),
        "coin": ("hidden", 0, 1, 1),
        "fixed": ("hidden", 0, 10, 0.05),
        "tiny": ("hidden", -0.00025, 0.00125, 0.000005),
    }


def test_an_intervention_that_generate_would_refuse_is_refused(explore):
    ask = explore(
        config({"x0": "uniform(0, 0.2)", "y0": "x0 + uniform(0, 0.8)"}, 99, {"type": "balls", "count": 1})
    )
    assert ask("pair", do={"x0": 0.1}, dragged="x0")["counterfactual"]
    for topic, do in (("pair", {"x0": 1.0}), ("population", {"x0": 0.3})):
        [mistake] = ask(topic, do=do, dragged="x0")["mistakes"]
        assert mistake.keys() == {"message"}
        assert mistake["message"].startswith(f"With the slider x0 = {do['x0']:g}: y0 leaves")
    failed = ask("pair", do={"x0": 1.0})
    assert failed["factual"] == ask("pair")["factual"] and not failed["counterfactual"]
    assert "commands" not in failed
    assert {"fails", None} == {tile.get("text") for tile in ask("sheet", do={"x0": 0.6})["tiles"]}


def test_only_the_slider_that_fails_is_named_and_a_modality_may_refuse_it(explore):
    caption = {"type": "text", "templates": ["{a}"], "slots": {"a": {"index": "z0", "words": ["x", "y"]}}}
    ask = explore(config({"z0": "bernoulli(0.5) * 1.0 + 0", "z1": "0"}, 9, "none", modalities={"c": caption}))
    [mistake] = ask("pair", do={"z1": 1.0, "z0": 2.0}, dragged="z0")["mistakes"]
    assert mistake["message"].startswith("With the slider z0 = 2: ")


def test_what_an_intervention_moves_is_charted_first(explore):
    population = explore(CHAIN)("population", do={"z2": 1.0})
    assert [chart["name"] for chart in population["charts"]] == ["z2", "z3", "z0", "z1", "u"]


def test_stale_work_is_dropped(explore):
    ask, calls = explore(CHAIN), []

    def check_cancelled():
        calls.append(1)
        if len(calls) == 3:
            raise StaleRequestError

    with pytest.raises(StaleRequestError):
        ask("sheet", check_cancelled)
    with pytest.raises(StaleRequestError):
        ask("pair", version="an older one")


def test_saves_are_followed_through_extends_renames_and_deletions(explore):
    base, own = Path("bases/base.yaml"), Path("shifts.yaml")  # named like a bundled one
    base.parent.mkdir()
    base.write_text("scene: none\nsplits: {train: 5}\nmodel:\n  z0: 1\n")
    own.write_text("extends: bases/base\n")
    ask = explore(own)

    def state():
        mistakes = ask("state")["mistakes"]
        return ask("pair")["factual"]["values"][0][0], mistakes

    assert state() == (1, []) and ask("pair")["commands"]["sh"].endswith("--latents-only")
    Path("new").write_text(base.read_text().replace("z0: 1", "z0: 2"))
    os.replace("new", base)  # noqa: PTH105
    assert state() == (2, [])
    base.write_text(base.read_text().replace("z0: 2", "z0: log(normal(0, 1))"))
    value, [mistake] = state()
    assert (value, mistake["line"], mistake["text"]) == (2, 4, "  z0: log(normal(0, 1))")
    own.write_text("extends: later\n")
    assert "no config 'later'" in state()[1][0]["message"]
    Path("later.yaml").write_text("scene: none\nsplits: {train: {table: t.csv}}\nmodel:\n  z0: 0\n")
    assert "no readable file" in state()[1][0]["message"]
    for value in (3, 4):
        Path("t.csv").write_text(f"z0\n{value}\n")
        assert state() == (value, [])
    with pytest.raises(identbox.InputError, match="table"):
        ask("pair", do={"z0": 1.0})
    own.rename("away")
    value, [mistake] = state()
    assert value == 4 and "shifts.yaml is gone" in mistake["message"]
    Path("away").rename(own)
    assert state() == (4, [])


def test_a_dataset_is_filtered_in_blocks(explore, monkeypatch):
    environments = {"a": {}, "b": {"do": {"z0": "normal(2, 1)"}}}
    scm = CHAIN | {"environments": environments, "splits": {"train": {"size": 3000, "environments": "all"}}}
    data = identbox.load(path := identbox.generate(scm, audit=False, workers=1))
    z0, in_b = data.array("latents")[:, 0, 0], data.array("environment") == 1
    passing = np.flatnonzero((z0 >= -1) & (z0 <= 0) & in_b).tolist()
    row, read, lengths = data[passing[0]], DatasetFile.read, []
    monkeypatch.setattr(sources, "_VALUES_PER_BLOCK", 500)
    monkeypatch.setattr(
        DatasetFile, "read", lambda *given: lengths.append(len(found := read(*given))) or found
    )
    ask, filters = explore(path), {"filters": {"z0": Filter(0, -1, 0)}, "environment": "b"}

    def rows(**query):
        return [tile["row"] for tile in ask("sheet", **filters, **query)["tiles"]]

    assert len(passing) > 24
    assert (rows(), rows(row=passing[-1] + 1)) == (passing[:24], passing[-24:])
    turned = ask("sheet", **filters, row=passing[24])
    assert (turned["earlier"], ask("sheet", **filters)["later"]) == (passing[0], passing[24])
    assert ask("pair", **filters, row=passing[-1] + 1, seek=1)["row"] == passing[-1]
    assert_shows(ask("pair", **filters, seek=1)["factual"], row)
    assert ask("pair", filters={"u": Filter(low=2)}, seek=1)["row"] is None
    assert ask("population", **filters)["passing"] == len(passing)
    assert max(lengths) == 100


def test_a_sorted_dataset_is_charted_from_all_of_its_rows(explore, monkeypatch):
    scm = {"scene": "none", "splits": {"train": {"table": {"z0": np.arange(1000.0)}, "columns": ["z0"]}}}
    monkeypatch.setattr(sources, "_MAX_STORED_ROWS", 100)
    source = explore(identbox.generate(scm, latents_only=True)).watcher.load_at(None).source
    assert source.sliders["z0"].high > 900
    everything, kept, count = source.population(Query(split="train", filters={"z0": Filter(low=500)}), bool)
    assert (len(everything), len(kept), count) == (100, 100, 500)
    np.save("t.npy", np.arange(20_000.0)[:, None])
    table = explore(scm | {"splits": {"train": {"table": "t.npy", "columns": ["z0"]}}}).watcher.load_at(None)
    assert table.source.splits(0)["train"].max() > 19_000 < table.source.subject.groups["train"].max()
    assert abs(everything.mean() - 500) < 100 and abs(kept.mean() - 750) < 50


def test_a_converted_dataset_shows_its_captions(explore):
    path = run_cli("convert", save(multimodal("train"), "m3di")).stdout.strip()
    ask, row = explore(path), identbox.load(path)[1]
    [shown] = ask("pair", row=1)["factual"]["shown"]
    assert shown["text"] == {"text": "A teapot, à gauche."} and len(ask("sheet")["tiles"]) == 4
    assert np.array_equal(pixels(shown["images"]["image"]), row["images"][0])
    assert ask.watcher.load_at(None).source.subject.arrays("train") == ["images", "text"]


def test_a_file_that_the_scene_reads_is_followed(explore, monkeypatch):
    texture, surveys = Path("wood.png"), []
    texture.write_text("tan")
    found = SceneFiles([], {"wood": texture})
    monkeypatch.setattr(watcher, "read_scene_files", lambda *_: surveys.append(1) or found)
    ask = explore(with_a_mesh())
    Path("my model.yaml").write_text(Path("my model.yaml").read_text() + "seed: 1\n")
    assert ask("state")["model"] and len(surveys) == 1
    assert not ask("state")["model"]
    texture.write_text("green")
    assert ask("state")["model"] and len(surveys) == 2


def test_a_dataset_of_latents_without_a_config_opens(explore):
    path = identbox.generate(CHAIN, latents_only=True)
    with h5py.File(path, "r+") as file:
        file.attrs["config"] = ""
        write_text_checksums(file)
    ask = explore(path)
    assert ask.model()["is_dataset"] and len(ask("sheet")["tiles"][0]["bars"]) == 4
    assert "nothing to judge" in review_answer(ask.watcher.load_at(None).source.subject)["html"]


def test_a_selected_row_keeps_its_noise_under_a_slider(explore):
    split = {"size": 50, "where": "z0 > 1.5", "environments": "all"}
    scm = config({"z0": "normal(0, 1)", "z1": "normal(z0, 1)"}, environments={"plain": {}})
    ask = explore(scm := scm | {"splits": {"train": split}})
    cause, effect = identbox.sample(scm).values[7, 0]
    for dragged in ({}, {"dragged": "z0"}):
        pair = ask("pair", row=7, do={"z0": 2.0}, **dragged)
        assert pair["factual"]["values"] == [[cause, effect]]
        assert pair["counterfactual"]["values"][0] == pytest.approx([2, effect - cause + 2])
    assert "dependent without an edge" in pair["factual"]["graphs"][-1]["title"]
    with pytest.raises(identbox.InputError, match="no counterfactual in another"):
        ask("pair", row=7, environment="plain")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("do", "when", "own"),
    [({"friction": 0, "force_x": -5}, "from", {}), ({"mass": 5, "pos_y": 0.5}, "at", {"mass": "2 * mass"})],
)
def test_a_world_shows_the_twin_that_its_command_generates(explore, do, when, own):
    ask = explore(world(steps=6) | {"do": own})
    names = [variable["name"] for variable in ask.model()["variables"]]
    pair = ask("pair", row=1, do=do, when=when, when_step=3)
    before, after = pair["factual"], pair["counterfactual"]
    assert own or before["values"][:3] == after["values"][:3]
    data = generated(pair["commands"]["sh"])
    twin, columns = data[1], [*data.factors, *data.metadata.hidden_names, "force_x"]
    stored = np.hstack([twin["latents"], twin["hidden"], twin["actions"]])
    assert np.array_equal(np.array(after["values"])[:, list(map(names.index, columns))], stored)
    assert np.array_equal([pixels(shown["images"]["image"]) for shown in after["shown"]], twin["images"])
    assert dict(after["labels"][4]) == {
        "force_x": f"{twin['actions'][4, 0]:.2f}",
        "reward": f"{twin['reward'][4]:z.2f}",
        "terminated": "no",
        "contacts": "0-1",
    }
    charts = ask("population", view=5, do=do, when=when, when_step=3)
    assert charts["rows"] == 3 and not charts["mistakes"]
    from_file = explore(next(Path().glob("*.h5")))(
        "pair", row=1, filters={"force_x": Filter(view=4, high=-6)}
    )
    assert from_file["factual"]["labels"] == after["labels"] and not from_file["passes"]
