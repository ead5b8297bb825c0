"""Drives the page in Chromium."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml
from exchange.foreign import box_files, box_truth, save
from explorer.serving import exploring, generated, pixels, proxy
from playwright.sync_api import expect, sync_playwright
from support import config, run_cli, world

import identbox

pytestmark = pytest.mark.filterwarnings("ignore::identbox.IdentboxWarning")

OFFLINE = (
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"),
    *("--disable-component-update", "--disable-sync", "--host-resolver-rules=MAP hub.test 127.0.0.1"),
    "--no-proxy-server",
)
OWN = ("http://127.0.0.1:", "http://hub.test:", "data:")
MARKUP = "<b id=bold><img src=x onerror=alert(1)>"
MODEL = f"""\
description: "{MARKUP}"
scene: {{type: balls, count: 2}}
splits: {{train: 30, test: {{size: 4, environments: [low]}}}}
environments:
  low: {{do: {{y0: 0.2}}}}
modalities:
  caption:
    type: text
    templates: ["{MARKUP} {{side}}"]
    slots: {{side: {{index: x0 > 0.5, words: [left, right]}}}}
model:
  x0: uniform(0.1, 0.4)
  y0: truncnormal(x0, 0.1, 0.1, 0.9)
  x1: uniform(0.9, 1)
  y1: 0.5
"""


@pytest.fixture(scope="module")
def browser():
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if not program:
        reason = "no chromium on PATH (Debian's package is chromium)"
        (pytest.fail if os.environ.get("IDENTBOX_REQUIRE_CHROMIUM") == "1" else pytest.skip)(reason)
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=OFFLINE)


@pytest.fixture
def page(browser):
    """On a small laptop. No script may fail, and nothing may be fetched from elsewhere."""
    with browser.new_context(
        viewport={"width": 1280, "height": 640},
        permissions=["clipboard-read", "clipboard-write"],
        reduced_motion="reduce",
    ) as context:
        page, faults = context.new_page(), []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda r: r.url.startswith(OWN) or faults.append(r.url))
        yield page
        assert not faults


def without_review(page):
    """Each takes a process and seconds."""
    page.route("**/api/review", lambda route: route.fulfill(json={"html": "<p></p>"}))


def image(page, side):
    return pixels(page.locator("#pairs img").nth(side).get_attribute("src"))


def copied(page, button):
    page.get_by_role("button", name=button).press("Enter")
    expect(page.locator(f"#{button.lower().replace(' ', '-')}")).to_have_text("Copied")
    return page.evaluate("navigator.clipboard.readText()")


def test_dragging_copying_and_saving(page):
    path = Path("my model.yaml")
    path.write_text(MODEL)
    with exploring(path, "--set", "seed=5") as server:
        page.goto(server.address)
        expect(page.locator("#variables")).to_contain_text("truncnormal(x0, 0.1, 0.1, 0.9)")
        expect(page.get_by_alt_text("cut_off: ball_1").first).to_be_attached()
        expect(page.locator("#review .finding").first).to_be_in_viewport(ratio=1)
        expect(page.locator(".variable", has=page.locator("#slider-x1")).locator("mark")).to_have_text(
            "cut off"
        )
        expect(page.locator("#review")).to_contain_text("temporal: not analysed")
        assert page.evaluate(
            "[document.documentElement.scrollWidth, document.documentElement.scrollHeight]"
        ) == [1280, 640]
        without_review(page)

        page.get_by_role("button", name="Row 3", exact=True).click()
        track = page.get_by_role("slider", name="x0").bounding_box()
        page.mouse.move(track["x"] + 0.3 * track["width"], track["y"] + 10)
        page.mouse.down()
        page.mouse.move(track["x"] + 0.75 * track["width"], track["y"] + 10, steps=10)
        page.mouse.up()
        command = copied(page, "Copy command")
        expect(page.locator("#pairs")).to_contain_text(f"{MARKUP} right")
        expect(page.locator(".node.follows")).to_have_text("y0")
        twin = generated(command)[3]
        assert np.array_equal(image(page, 0), identbox.stream(path, seed=5)[3]["images"][0])
        assert np.array_equal(image(page, 1), twin["images"][0]) and twin["latents"][0, 0] > 0.7
        assert page.get_by_label("Value of y0").input_value() == f"{twin['latents'][0, 1]:.3f}"
        assert np.array_equal(
            identbox.sample(yaml.safe_load(copied(page, "Copy YAML"))).values[3], twin["latents"]
        )
        expect(page.locator("#charts")).to_contain_text("counterfactual")
        expect(page.locator("#description")).to_have_text(MARKUP)
        expect(page.locator("#bold")).to_have_count(0)

        page.get_by_role("slider", name="y0").press("ArrowRight")
        expect(page.locator(".edge.cut")).to_have_count(1)
        page.keyboard.press("]")
        expect(page.get_by_label("Row", exact=True)).to_have_value("4")
        page.keyboard.press("Tab")
        expect(page.get_by_label("Value of y0")).to_be_focused()
        page.keyboard.press("Escape")
        expect(page.locator(".edge.cut")).to_have_count(0)
        page.get_by_label("Environment").select_option("low")
        expect(page.locator(".edge.cut")).to_have_count(1)
        expect(page.get_by_label("Value of y0")).to_have_value("0.200")

        path.write_text(MODEL.replace("y1: 0.5", "y1: 0.25"))
        expect(page.get_by_label("Value of y1")).to_have_value("0.250")
        expect(page.locator("#intervention")).to_contain_text("do(x0 = 0.7")
        good = image(page, 1)
        path.write_text(MODEL.replace("y1: 0.5", f"y1: x9  # {MARKUP}"))
        expect(page.get_by_role("alert")).to_contain_text("my model.yaml:15:7: unknown variable 'x9'")
        expect(page.get_by_role("alert")).to_contain_text(f"y1: x9  # {MARKUP}")
        assert np.array_equal(image(page, 1), good)

        path.write_text(MODEL + "sequence: {steps: 14, transition: {y1: prev.y1 + 0.01}}\n")
        expect(page.get_by_role("alert")).to_be_hidden()
        page.get_by_role("slider", name="Step or view").fill("10")
        page.get_by_role("button", name="Play").click()
        page.wait_for_function(
            "() => document.querySelector('[aria-label=\"Value of y1\"]').value === '0.630'"
        )
    expect(page.get_by_role("alert")).to_contain_text("does not answer")
    expect(page.locator("#status")).to_have_text("Not connected")


def test_slow_answers_show_work_and_only_the_newest_state_is_asked_for(page):
    held = []
    without_review(page)
    with exploring("sparse_balls") as server:
        page.goto(server.address)
        expect(page.locator("#sheet img")).to_have_count(24)
        page.route("**/api/pair", lambda route: held.append(route))
        page.evaluate("""() => {
            const slider = document.getElementById("slider-x0");
            for (let value = 30; value <= 60; value++) {
                slider.value = value / 100;
                slider.dispatchEvent(new Event("input"));
            }
        }""")
        expect(page.get_by_role("status").first).to_have_text("Working…")
        with page.expect_request("**/api/pair"):
            held[0].continue_()
        page.wait_for_timeout(100)
        assert [route.request.post_data_json["do"] for route in held] == [{"x0": 0.3}, {"x0": 0.6}]
        held[1].continue_()
        expect(page.locator("#intervention")).to_have_text("do(x0 = 0.6)")
        expect(page.get_by_role("status").first).to_contain_text("Following saves")


def test_browsing_a_dataset(page):
    Path("a.yaml").write_text(MODEL)
    data = identbox.load(path := identbox.generate("a.yaml", audit=False, workers=1))
    passing = np.flatnonzero(data.array("latents")[:, 0, 0] >= 0.3)
    without_review(page)
    with exploring(path) as server:
        page.goto(server.address)
        page.get_by_role("slider", name="x0 from").fill("0.2")
        page.get_by_label("x0 from, typed").fill("0.3")
        page.keyboard.press("Enter")
        expect(page.locator("#sheet button")).to_have_count(len(passing))
        expect(page.get_by_label("Row", exact=True)).to_have_value(str(passing[0]))
        page.get_by_label("Next row").click()
        expect(page.locator(f"#row-{passing[1]}")).to_have_attribute("aria-current", "true")
        expect(page.locator(".value").first).to_have_text(f"{data[passing[1]]['latents'][0, 0]:.3f}")
        assert np.array_equal(image(page, 0), data[passing[1]]["images"][0])
        page.get_by_label("Environment").select_option("low")
        expect(page.locator("#pairs")).to_have_text("No row passes the filters.")


def value(page, name):
    return page.get_by_label(f"Value of {name}")


def enter(page, label, text):
    page.get_by_label(label, exact=True).fill(str(text))
    page.keyboard.press("Enter")


def row_box(page):
    return page.get_by_label("Row", exact=True)


def equations(page, name):
    """Those that act in the row that is shown."""
    line = page.locator(".variable", has=page.locator(f"#slider-{name}"))
    return line.locator(".rules > div > div:not(.idle, .replaced) span")


PAIRS = """\
scene: {type: balls, count: 1}
splits: {train: 30, test: 4}
hidden: {u: "uniform(0, 0.4)"}
environments: {low: {do: {u: 0.05}}}
model:
  x0: uniform(0, 0.2)
  y0: x0 + u
views:
  before: {}
  after:
    intervene: {targets: [[], y0], value: "uniform(0.2, 0.3)"}
    set: {x0: x0 / 2}
"""


def test_interventions_are_named_kept_and_never_shown_under_another_row(page):
    path = Path("pairs.yaml")
    path.write_text(PAIRS)
    sample = identbox.sample(path)
    u, picked = sample.hidden[:, 0, 0], sample.targets[:, 1, 1]
    without_review(page)
    with exploring(path) as server:
        page.goto(f"{server.address}#view=after&row={picked.argmax()}")
        expect(equations(page, "y0")).to_have_text(["= uniform(0.2, 0.3)"])
        expect(equations(page, "x0")).to_have_text(["= uniform(0, 0.2)", "= x0 / 2"])
        expect(page.locator(".edge.cut")).to_have_count(2)
        enter(page, "Row", picked.argmin())
        expect(equations(page, "y0")).to_have_text(["= x0 + u"])
        assert "token" not in page.url

        page.get_by_role("button", name="before").click()
        enter(page, "Row", u.argmin())
        enter(page, "Value of x0", "0,8")
        value(page, "x0").press("ArrowUp")
        expect(value(page, "x0")).to_have_value("0.805")
        expect(value(page, "y0")).to_have_value(f"{0.805 + u.min():.3f}")
        enter(page, "Row", u.argmax())
        expect(page.get_by_role("alert")).to_contain_text("With the slider x0 = 0.805: y0 leaves")
        expect(value(page, "y0")).to_have_value(f"{sample.values[u.argmax(), 0, 1]:.3f}")
        assert np.array_equal(image(page, 0), identbox.stream(path)[int(u.argmax())]["images"][0])
        expect(page.locator("#copy-command")).to_be_disabled()
        alert, bar = page.get_by_role("alert").bounding_box(), page.locator("#copying").bounding_box()
        assert alert["y"] + alert["height"] <= bar["y"]

        page.get_by_label("Environment").select_option("low")
        enter(page, "Seed", 7)
        for _ in range(2):
            expect(value(page, "y0")).to_have_value("0.855")
            expect(page.locator("#copy-yaml")).to_be_enabled()
            expect(page.locator("#command")).to_contain_text("--seed 7")
            twin = identbox.stream(yaml.safe_load(copied(page, "Copy YAML")))[int(u.argmax())]
            assert np.array_equal(image(page, 0), identbox.stream(path, seed=7)[int(u.argmax())]["images"][0])
            assert np.array_equal(image(page, 1), twin["images"][0])
            page.reload()
        page.get_by_label("Release x0").click()
        expect(page.locator("#reset")).to_be_enabled()
        page.locator("#split").select_option("test")
        expect(page.locator("#reset")).to_be_disabled()

        page.evaluate("location.hash = 'split=gone&row=99&do.z=1&seed=x'")
        expect(page.get_by_role("alert")).to_contain_text("The seed x cannot be used")
        expect(page.get_by_label("Seed")).to_have_value("0")
        expect(value(page, "y0")).to_have_value(f"{sample.values[29, 0, 1]:.3f}")
    enter(page, "Row", 3)
    expect(page.locator("#pairs img")).to_have_count(0)
    expect(value(page, "y0")).to_have_value("")


def test_filters_keep_their_view_and_count_every_row(page):
    model = {"shape": "categorical([1, 1])", "pos_x": "uniform(-1, 1)"}
    sequence = {"steps": 3, "transition": {"pos_x": "uniform(-1, 1)"}}
    scm = config(model, 60_000, {"shapes": ["cube", "cone"]}, sequence=sequence)
    latents = identbox.load(path := identbox.generate(scm, latents_only=True)).array("latents")
    x, cones = latents[..., 0], latents[:, 0, 1] == 1
    limit = np.sort(x[cones, 0])[-5]
    five = np.flatnonzero(cones & (x[:, 0] >= limit))
    shown = page.locator(".variable", has=page.locator("#slider-pos_x")).locator(".value")
    without_review(page)
    with exploring(path) as server:
        page.goto(server.address)
        page.get_by_role("slider", name="pos_x from").fill("1")
        track = page.locator(".track.double").bounding_box()
        page.mouse.move(track["x"] + track["width"] - 7, track["y"] + 10)  # where the two thumbs have met
        page.mouse.down()
        page.mouse.move(track["x"] + track["width"] / 2, track["y"] + 10, steps=3)
        page.mouse.up()
        expect(page.get_by_label("pos_x up to, typed")).to_have_value("")
        assert abs(float(page.get_by_label("pos_x from, typed").input_value())) < 0.05

        page.get_by_label("shape is cone").click()
        enter(page, "pos_x from, typed", limit)
        expect(page.locator("#charts")).to_contain_text("5 of 60,000 rows pass")
        expect(page.locator("#sheet button")).to_have_count(5)
        expect(page.get_by_label("Later rows")).to_be_disabled()
        expect(page.get_by_label("Earlier rows")).to_be_disabled()
        page.get_by_role("button", name=f"Row {five[1]}", exact=True).click()
        page.get_by_label("Step forward").click()
        expect(shown).to_have_text(f"{x[five[1], 1]:.3f}")
        page.get_by_role("button", name="Play").click()
        page.get_by_role("button", name="t2", exact=True).click(delay=500)  # held across a step
        expect(page.locator("#play")).to_have_text("Play")
        page.reload()
        expect(shown).to_have_text(f"{x[five[1], 2]:.3f}")
        expect(row_box(page)).to_have_value(str(five[1]))

        enter(page, "Row", "50,000")
        expect(shown).to_have_text(f"{x[50_000, 2]:.3f}")
        expect(row_box(page)).to_have_value("50000")
        expect(page.locator("#outside")).to_be_visible()
        page.get_by_label("Previous row").click()
        expect(row_box(page)).to_have_value(str(five[five < 50_000][-1]))


def test_a_converted_dataset_behind_a_proxy_and_beside_another_explorer(page):
    path = run_cli("convert", save(box_files(), "folder")).stdout.strip()
    sample, images = box_truth("hues_positions_rotations", "train")
    without_review(page)
    with (
        proxy() as hub,
        exploring(path, "--public-url", f"http://hub.test:{hub.server_port}/node/{{port}}") as server,
        exploring("sparse_balls") as other,
    ):
        port, token = server.address.split("/")[-2:]
        page.goto(f"http://127.0.0.1:{port}/{token}")
        page.goto(other.address)
        assert page.goto(f"http://127.0.0.1:{port}/").status == 200
        assert page.goto(other.address.partition("?")[0]).status == 200
        for row, hub.rewrites in ((3, False), (5, True)):
            assert page.goto(server.address.partition("?")[0]).status == 403
            page.goto(f"{server.address}#row={row}&view=m2")
            page.reload()
            expect(page.locator(".value").first).to_have_text(f"{sample.values[row, 1, 0]:.3f}")
            assert np.array_equal(image(page, 1), images[row, 1])
            [cookie] = (each for each in page.context.cookies() if each["domain"] == "hub.test")
            assert cookie["path"] == f"/node/{port}"
            page.goto("about:blank")
            page.context.clear_cookies()


def test_a_world_plays_beside_its_twin(page):
    Path("world.yaml").write_text(yaml.safe_dump(world()))
    without_review(page)
    with exploring("world.yaml") as server:
        page.goto(server.address)
        page.get_by_label("Sliders act").select_option("from")
        enter(page, "Step of the intervention", 4)
        enter(page, "Value of force_x", -20)
        expect(page.locator("#intervention")).to_have_text("do(force_x = -20) from step 4")
        page.reload()
        expect(page.locator("#intervention")).to_have_text("do(force_x = -20) from step 4")
        page.get_by_role("button", name="Play").click()
        expect(page.locator("#pairs .labels .changed").first).to_have_text("force_x -20.00")
        page.get_by_role("button", name="Pause").click()
        do = {"force_x": {"value": -20, "when": "step >= 4"}}
        rows = [identbox.stream("world.yaml", do=each)[0] for each in (None, do)]
        for step in (3, 9):
            page.get_by_label("Step or view").fill(str(step))
            for side, row in enumerate(rows):
                labels = page.locator("#pairs .labels").nth(side)
                expect(labels).to_contain_text(f"reward {row['reward'][step]:z.2f}")
                assert np.array_equal(image(page, side), row["images"][step])
