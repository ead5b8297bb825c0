"""The HTML report, its parts, and what notebooks show."""

import io
import re
from html.parser import HTMLParser
from pathlib import Path
from urllib.request import urlopen

import numpy as np
import pytest
import yaml
from PIL import Image
from support import config, run_cli, world

import identbox
from identbox.config.loader import load_config
from identbox.dataset.identity import describe_dataset
from identbox.dataset.metadata import Metadata
from identbox.rendering.renderer import LATENTS_ONLY
from identbox.reports.equations import list_rules
from identbox.reports.graphs import graph_svg
from identbox.reports.observations import encode_png
from identbox.reports.sheets import picture

pytestmark = pytest.mark.filterwarnings("ignore::identbox.IdentboxWarning")


def preview(*arguments):
    result = run_cli("preview", *arguments)
    assert result.exit_code == 0, result.stderr
    return Path(result.stdout.strip())


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.sources, self.text = set(), [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.sources += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


@pytest.mark.parametrize("as_dataset", [False, True])
def test_the_report_is_self_contained_and_users_text_stays_text(as_dataset):
    words = '<script>alert("ü")</script> & <b>$\\frac$'
    scm = {
        "extends": "sparse_balls",
        "description": words,
        "splits": {"train": 40},
        "hidden": {"θ": "normal(0, 1)"},
    }
    source = Path("<u>$\\x$.yaml")
    source.write_text(yaml.safe_dump(scm))
    page = Page(
        preview(identbox.generate(source, latents_only=True) if as_dataset else source, "-o", "r.html")
    )
    assert not page.tags & {"script", "b", "u", "link"}
    assert len(page.sources) == 1 + 4 + 2 and all(source.startswith("data:") for source in page.sources)
    assert all(text in page.text for text in (words, "θ", "Causal graph", "permutation and elementwise maps"))


def test_the_report_opens_with_findings_and_has_the_equations_in_force():
    scm = config({"x0": "uniform(0.9, 1)", "y0": "x0 / 2"}, 20, {"type": "balls", "count": 1})
    after = {
        "set": {"x0": "x0 - 0.1"},
        "intervene": {"targets": ["x0"]},
        "perturb": {"offsets": [{"y0": 0.1}]},
    }
    Path("a.yaml").write_text(yaml.safe_dump(scm | {"views": {"a": {}, "b": after}}))
    html = preview("a.yaml", "--do", "y0=0.5", "-o", "r.html").read_text("utf-8")
    assert re.findall("<h2>(.*?)</h2>", html)[0] == "Findings"
    assert html.index("cut_off: ball_0") < html.index("content: ") < html.index("Causal graph")
    assert re.findall("<h3>([^<]*)</h3><pre>(.*?)</pre>", html, re.DOTALL) == [
        ("Intervention on every row", "y0 = 0.5"),
        ("Model", "x0 = uniform(0.9, 1)\n<s>y0 = x0 / 2</s>"),
        ("Views", "b, if picked: x0 = a fresh draw from its own equation\nb sets: x0 = x0 - 0.1"),
        ("Offsets", "offset 0: y0 += 0.1"),
    ]


def test_rules_know_what_they_read_and_where_they_apply():
    steps = {"steps": 2, "transition": {"z0": "prev.z0..z1 @ [1, 1e1]"}, "intervene": {"targets": "z0..z1"}}
    scm = config({"z0..z1": "mvnormal(0, 1)"}, 1, "none", sequence=steps, do={"z0..z1": "z0..z1 + 1"})
    rules = list_rules(describe_dataset(load_config(scm), LATENTS_ONLY))
    assert [(r.kind, r.steps, r.span, r.reads, r.replaces) for r in rules if r.variable == "z0"] == [
        ("model", "first", "z0..z1", (), True),
        ("transition", "later", "", ("prev.z0", "prev.z1"), True),
        ("intervene", "later", "", (), False),
        ("do", None, "z0..z1", ("z0", "z1"), False),
    ]


@pytest.mark.parametrize("shape", [(5, 9), (5, 9, 3), (9, 5, 4)])
def test_an_image_reaches_a_page_without_loss(shape):
    image = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
    assert np.array_equal(Image.open(io.BytesIO(encode_png(image))), image)


def test_a_graph_marks_the_edges_that_an_environment_cuts():
    svg = graph_svg({"a": ["b"], "b": []}, Metadata((), (), (), ""), original={"a": [], "b": ["a"]})
    assert re.findall(r'class="(edge[ a-z]*)" data-to="(.)"', svg) == [("edge", "a"), ("edge cut", "b")]


def test_notebooks_show_a_dataset_a_sample_and_a_score():
    def shown(thing):
        Path("cell.html").write_text(thing._repr_html_(), encoding="utf-8")
        return Page(Path("cell.html"))

    scm = {"extends": "sparse_balls", "modalities": {"words": {"type": "text", "templates": ["<b>"]}}}
    data, sample = identbox.stream(scm, n=10**9, transform=str), identbox.sample(scm, n=50)
    assert len(shown(data).sources) == 3 * 2 and "<b>" in shown(data).text and "b" not in shown(data).tags
    assert len(shown(identbox.load(identbox.generate(scm, n=2, latents_only=True))).sources) == 2 * 2
    video = identbox.stream(scm | {"views": None, "sequence": {"steps": 9}}, n=2)
    second = Image.open(urlopen(shown(video).sources[4]))
    assert np.array_equal(second, picture(video[1]["images"][0]))
    assert len(shown(sample).sources) == len(sample.factors)
    result = identbox.evaluate(sample.values, sample, metrics=["mcc"], intervals=False)
    assert all("1.000" in shown(each).text and "y1" in shown(each).text for each in (result, result["mcc"]))


def test_a_joint_step_is_drawn_as_possible_edges_through_one_node():
    metadata = describe_dataset(load_config(world() | {"do": {"pos_y": 0}}), LATENTS_ONLY)
    svg = graph_svg(metadata.transition_graph, metadata, is_step=True)
    edges = {(a, b): kind for kind, b, a in re.findall(r'"(edge.*?)" data-to="(.*?)" data-from="(.*?)"', svg)}
    assert edges["force_x", "(rigid_body)"] == edges["(rigid_body)", "pos_x"] == "edge possible"
    assert edges["prev.mass", "mass"] == "edge" and not any(child == "pos_y" for _, child in edges)
    assert 'class="node action" data-name="force_x"' in svg


def test_rules_cover_policies_joint_steps_and_conditions():
    scm = world() | {"do": {"mass": {"value": 3, "when": "step == 2"}}}
    rules = {(r.variable, r.kind): r for r in list_rules(describe_dataset(load_config(scm), LATENTS_ONLY))}
    assert rules["force_x", "policy"].expression == "uniform(10, 20)"
    assert (
        rules["pos_x", "model"].steps == "first" and "rigid_body" in rules["pos_x", "transition"].expression
    )
    assert (rules["mass", "do"].expression, rules["mass", "do"].replaces) == (
        "(3) if (step == 2) else mass",
        False,
    )


@pytest.mark.slow
def test_a_notebook_shows_actions_and_rewards():
    data = identbox.stream(world(steps=5))
    html, row = data._repr_html_(), data[2]
    assert "Actions: force_x" in html and f">{row['actions'][3, 0]:.2f}<" in html
    assert f">{row['reward'][3]:z.2f}<" in html
