"""Every format carries actions, rewards, ends and contacts, with their names."""

import io
import json
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import run_cli, world

import identbox

pytestmark = pytest.mark.slow
ARRAYS = ("actions", "reward", "terminated", "contacts")


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    out = tmp_path_factory.mktemp("world") / "world.h5"
    scm = world(steps=4, terminated="step == 2")
    scm["model"]["shape"] = 0
    return identbox.generate(scm, out, renderer="direct", workers=1, audit=False)


def export(path, format):
    result = run_cli("export", path, "-o", "out", "--format", format, "--workers", 1)
    assert result.exit_code == 0, result.stderr
    return identbox.load(path)[:]


@pytest.mark.parametrize("format", ["folder", "3dident", "causal3dident"])
def test_a_folder_names_them_and_converts_back(path, format):
    rows, [split] = export(path, format), Path("out").glob("train*")
    assert rows["contacts"].any() and np.array_equal(np.load(split / "arrays/contacts.npy"), rows["contacts"])
    table = pd.read_csv(split / "steps.csv", float_precision="round_trip")
    assert list(table) == ["row", "step", "force_x", "reward", "terminated"]
    assert table.step.tolist() == [0, 1, 2, 3] * 3
    for column, name in zip(list(table)[2:], ARRAYS, strict=False):
        assert np.array_equal(table[column], rows[name].ravel())
    assert run_cli("convert", "out", "-o", "back.h5", "--workers", 1).exit_code == 0
    back, original = identbox.load("back.h5"), identbox.load(path)
    assert all(np.array_equal(back.array(name), rows[name]) for name in original.array_names)
    for field in ("actions", "step_arrays", "possible_edges", "fps", "simulation_digest"):
        assert getattr(back.metadata, field) == getattr(original.metadata, field)
    assert run_cli("verify", "back.h5").exit_code == 0


def test_parquet_has_a_column_for_each(path):
    import pyarrow.parquet as pq

    rows, table = export(path, "huggingface"), pq.read_table("out/train/000000.parquet")
    assert all(table[name].to_pylist() == rows[name].tolist() for name in ARRAYS)
    fields = json.loads(Path("out/croissant.json").read_text())["recordSet"][0]["field"]
    assert "force_x" in next(field for field in fields if field["@id"] == "train/actions")["description"]


def test_a_tar_file_has_a_member_for_each(path):
    rows = export(path, "webdataset")
    with tarfile.open("out/train/000001.tar") as tar:
        for name in ARRAYS:
            assert np.array_equal(np.load(io.BytesIO(tar.extractfile(f"1.{name}.npy").read())), rows[name][1])


def test_the_card_and_info_claim_no_edge_of_a_dynamics(path):
    export(path, "folder")
    card = Path("out/README.md").read_text().replace("\\", "")
    known, possible = card.partition("## Graph")[2].partition("## Files")[0].split("Possible edges")
    assert "prev.mass → mass" in known and "force_x" not in known and "force_x" in possible
    assert "from -20 to 20" in card and "from -20 to 20" in run_cli("info", path).stdout
