import json
from pathlib import Path

import pytest
import yaml
from support import config, refusal, run_cli, world

import identbox

FOUR = {"z0..z3": "normal(0, 1)"}
SIX = {"z0..z5": "normal(0, 1)"}


def check(scm, *options):
    Path("my.yaml").write_text(yaml.safe_dump(scm, sort_keys=False))
    result = run_cli("check", "my.yaml", *options)
    assert result.exit_code == 0, result.stderr
    return result


def perturbation_verdict(perturb, model=FOUR, scene=None, **view):
    scm = config(model, 20, scene, views={"before": {}, "after": {"perturb": perturb, **view}})
    verdict = json.loads(check(scm, "--json").stdout)["verdicts"][0]
    assert verdict["setting"] == "perturbations"
    theorem = verdict["source"].partition("2022, ")[2] if verdict["status"] == "holds" else None
    return verdict | {"theorem": theorem}


def blocks(*members):
    return {"pattern": [[f"z{digit}" for digit in block] for block in members], "step": 1}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("perturb", "model", "theorem", "up_to", "found"),
    [
        ({"step": 1}, FOUR, "Theorem 1", "permutation and scaling", []),
        ({"step": 1e-6}, FOUR, "Theorem 1", "permutation and scaling", []),
        ({"pattern": "disjoint", "step": 1}, FOUR, "Theorem 2", "block-affine maps", ["01", "23"]),
        (blocks("012", "345", "013", "245"), SIX, "Theorem 3", "block-affine maps", ["01", "2", "3", "45"]),
        (
            blocks("01", "23", "45", "12", "03"),
            SIX,
            "Theorem 3",
            "block-affine maps",
            ["0", "1", "2", "3", "45"],
        ),
        ({"pattern": "cyclic", "step": 1}, SIX, "Theorem 4", "permutation and scaling", []),
        (
            {"pattern": "cyclic", "step": 1, "factors": ["z2", "z0", "z1", "z3"]},
            FOUR,
            "Theorem 4",
            "permutation and scaling",
            [],
        ),
        ({"pattern": "cyclic", "block_size": 3, "step": 1}, FOUR, "Proposition 1", "an affine map", []),
        (blocks("01", "12"), {"z0..z2": "normal(0, 1)"}, "Proposition 1", "an affine map", []),
        (blocks("0123"), FOUR, "Proposition 1", "an affine map", []),
        (
            {"step": 1, "noise": "normal(0, 1)"},
            FOUR,
            "Section A.2.3 and Theorem 10",
            "permutation and elementwise maps",
            [],
        ),
        ({"pattern": "disjoint", "step": 1, "noise": "normal(0, 1)"}, FOUR, None, None, []),
    ],
)
def test_the_strongest_theorem_is_named(perturb, model, theorem, up_to, found):
    verdict = perturbation_verdict(perturb, model)
    assert (verdict["theorem"], verdict["identified_up_to"]) == (theorem, up_to)
    assert ["".join(name[1] for name in block) for block in verdict["blocks"]] == found


def test_missing_directions_are_named():
    equal_steps = {"offsets": [{f"z{index}": 1, f"z{(index + 1) % 4}": 1} for index in range(4)]}
    verdict = perturbation_verdict(equal_steps)
    assert (verdict["theorem"], verdict["rank"]) == (None, 3)
    assert "z0 - z1 + z2 - z3" in run_cli("check", "my.yaml").stdout
    assert perturbation_verdict({"factors": ["z0", "z2"], "step": 1})["missing_directions"] == [
        {"z1": 1},
        {"z3": 1},
    ]


@pytest.mark.slow
def test_what_really_differs_between_the_views_is_judged():
    linear, bent = ({"z0": "normal(0, 1)", "z1": f"normal({mean}, 1)"} for mean in ("2 * z0", "sin(z0)"))
    assert perturbation_verdict({"step": 1}, bent)["theorem"] == "Theorem 1"
    assert perturbation_verdict({"step": 1, "propagate": True}, linear)["theorem"] == "Proposition 1"
    assert perturbation_verdict({"step": 1, "propagate": True}, bent)["theorem"] is None
    assert perturbation_verdict({"step": 1}, set={"z3": "normal(0, 1)"})["theorem"] is None
    assert perturbation_verdict({"step": 1}, scene={"type": "mlp", "per_view": True})["theorem"] is None
    position = {"pos_x": "uniform(-0.5, 0.5)"}
    assert perturbation_verdict({"step": 0.1}, position, material="rubber")["theorem"] == "Theorem 1"
    assert perturbation_verdict({"step": 0.1}, position, material="metal")["theorem"] is None


def test_a_failing_premise_voids_the_theorem():
    verdict = perturbation_verdict({"step": 0.1}, {"z0": "normal(0, 1)", "z1": "choice([0, 0.5])"})
    assert verdict["theorem"] is None and "values repeat in z1" in verdict["failed"][-1]


def test_the_report_has_graph_statistics_and_shared_factors():
    report = json.loads(run_cli("check", "hues_content", "-n", 50_000, "--json").stdout)
    assert report["graph"]["pos_z"] == ["background_hue"]
    assert report["pairs"] == [
        {"views": ["m1", "m2"], "shared": ["object_hue", "spot_hue", "background_hue"]}
    ]
    spread = report["splits"]["train"]["factors"]["rot_z"]
    assert spread["m1"] == pytest.approx({"min": -1, "max": 1, "mean": 0, "std": 3**-0.5}, abs=0.01)
    assert spread["m2"] == {"min": 0, "max": 0, "mean": 0, "std": 0}


def test_content_that_rarely_differs_is_still_noticed():
    views = {"a": {}, "b": {"intervene": {"targets": ["z1"], "probability": 0.01}}}
    result = check(config(FOUR, 2, views=views, blocks={"content": ["z0", "z1"]}))
    assert "'content' differs between views, in z1" in result.stderr
    assert "a & b: z0, z2, z3" in result.stdout


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "line"),
    [("sequence", "<- prev.object_hue"), ("sparse_teapot", "Theorem 4"), ("shifts", "season (hidden)")],
)
def test_examples_in_words(name, line):
    assert line in run_cli("check", name).stdout


def test_a_value_out_of_range_is_counted_in_every_view_that_keeps_it():
    scm = config({"pos_x": 2, "pos_y": 0}, 5, views={"a": {}, "b": {}, "c": {"set": {"pos_x": 0}}, "d": {}})
    assert "view 'a' and 2 more" in refusal(scm)


@pytest.mark.slow
def test_a_world_is_checked_without_false_claims(monkeypatch):
    monkeypatch.setattr("identbox.scm.model._AFFORDABLE_STEPS", 130)
    scm = world() | {"splits": {"train": 10**6}}
    scm["model"]["object_hue"] = "uniform(-1, 1)"
    report = json.loads(check(scm, "--json").stdout)
    assert report["splits"]["train"]["rows_checked"] == 10
    assert {verdict["status"] for verdict in report["verdicts"]} == {"not_analysed"}
    # The mass is no factor, and the cube rests on the floor.
    assert not [finding for finding in report["findings"] if finding["kind"] == "invisible"]
    assert {tuple(pair["shared"]) for pair in report["pairs"]} == {("object_hue",)}
    known, possible = check(scm, "--no-audit").stdout.split("Possible edges of a time step")
    assert "force_x (action)" in known and "prev.pos_x" not in known and "prev.pos_x" in possible


@pytest.mark.slow
def test_the_start_of_a_world_is_checked_in_more_rows(monkeypatch):
    monkeypatch.setattr("identbox.scm.model._AFFORDABLE_STEPS", 130)
    scm = world() | {"splits": {"train": 1000}}
    scm["model"]["pos_z"] = "-1 if balanced(50) == 49 else -0.8"
    assert len(identbox.sample(scm, n=10)) == 10
    Path("my.yaml").write_text(yaml.safe_dump(scm))
    result = run_cli("check", "my.yaml", "--no-audit")
    assert result.exit_code == 2 and "floor" in result.stderr
