// Shows the current row with its counterfactual, the sheet of rows, and the charts of the distributions.

import { $, element, replaceKeepingFocus, legend, note, observation } from "./elements.js";

// Sizes in pixels.
const MIN_TILE = 104, MAX_TILE = 448, CAPTION_HEIGHT = 28, LABELS_HEIGHT = 36, GAP = 6, PAIR_GAP = 14;
// The height of a caption or a vector that stands beside images, as a fraction of a tile.
const FLAT_HEIGHT = 0.4;

let drawn = {};

// Shows a row's observations beside their counterfactuals. `chosen` is a view's index, which `choose` changes.
export function showPair(model, pair, chosen, choose) {
  if (drawn.pair === pair && drawn.chosen === chosen) return;
  drawn = { pair, chosen };
  if (!pair?.factual) {
    $("strip").replaceChildren();
    return $("pairs").replaceChildren(pair ? note("No row passes the filters.") : "");
  }
  const { factual, counterfactual, first } = pair;
  const hasCounterfactual = !model.is_dataset && !model.has_tables;
  const cells = [];
  factual.shown.forEach((arrays, offset) => {
    const view = first + offset, viewName = model.views[view], names = Object.keys(arrays);
    for (const name of model.is_sequence && view !== chosen ? [] : names) {
      const before = arrays[name], after = counterfactual?.shown[offset][name];
      const picker = element("button", {
        id: `view-${view}-${name}`,
        title: "Show this view's values",
        ariaPressed: view === chosen,
        hidden: model.views.length < 2 || model.is_sequence,
        onclick: () => choose(view),
      }, viewName);
      const title = names.length > 1 || name === "latents" ? name : hasCounterfactual ? "factual" : "";
      const part = before.length > before.bars?.length ? `, first ${before.bars.length} of ${before.length}` : "";
      const figures = [figure([picker, title + part], observation(before, `${name} of ${viewName}`, after))];
      if (hasCounterfactual) {
        const twin = after && observation(after, `Counterfactual ${name} of ${viewName}`, before, true);
        const hint = pair.mistakes ? "Fails in this row" : "Drag a slider";
        figures.push(figure(["counterfactual"], twin || element("span", {}, cells.length ? "" : hint), !twin));
      }
      if (name === names[0] && factual.labels[offset].length) {
        figures[0].append(stepLabels(factual.labels[offset]));
        if (counterfactual) figures[1].append(stepLabels(counterfactual.labels[offset], factual.labels[offset]));
      }
      const isFlat = !before.image && Object.values(arrays).some(other => other.image);
      cells.push(element("div", { className: isFlat ? "pair flat" : "pair" }, ...figures));
    }
  });
  const sides = hasCounterfactual ? [factual, counterfactual] : [factual];
  showStrip(model.is_sequence ? sides : [], model, first, chosen, choose);
  replaceKeepingFocus($("pairs"), cells);
  fitPairs();
}

function figure(caption, content, isEmpty = false) {
  const tile = element("div", { className: isEmpty ? "tile empty" : "tile" }, content);
  return element("figure", {}, element("figcaption", {}, ...caption), tile);
}

// Returns the actions and the outcomes of a step. Those that differ from the `factual` ones are marked.
function stepLabels(labels, factual = labels) {
  const parts = labels.map(([name, value], index) =>
    element("span", { className: value === factual[index][1] ? "" : "changed" }, `${name} `, element("b", {}, value)));
  return element("p", { className: "labels" }, ...parts);
}

// Shows a sequence's steps as a strip of thumbnails.
// The buttons are reused, since a click is lost if its button is replaced while the sequence plays.
function showStrip(sides, model, first, chosen, choose) {
  const steps = sides[0]?.shown.length ?? 0, strip = $("strip");
  strip.style.setProperty("--steps", steps || 1);
  while (strip.children.length > steps * sides.length) strip.lastChild.remove();
  while (strip.children.length < steps * sides.length) strip.append(element("button", { tabIndex: -1 }));
  [...strip.children].forEach((button, index) => {
    const step = first + (index % steps), title = model.views[step], arrays = sides[Math.floor(index / steps)]?.shown[index % steps];
    const className = arrays ? "tile" : "tile empty";
    Object.assign(button, { className, title, ariaLabel: title, ariaCurrent: Boolean(arrays) && step === chosen, onclick: () => choose(step) });
    if (button.arrays === arrays) return;
    button.arrays = arrays;
    button.replaceChildren(arrays ? observation(Object.values(arrays)[0], title) : "");
  });
}

// Chooses the largest tile size at which all pairs are visible.
export function fitPairs() {
  const { offsetWidth: width, offsetHeight, children } = $("pairs");
  const height = offsetHeight - ($("pairs").querySelector(".labels") ? LABELS_HEIGHT : 0);
  const sides = children[0]?.children.length || 1;
  const heights = [...children].map(cell => (cell.classList.contains("flat") ? FLAT_HEIGHT : 1));
  const sizes = [1, 2, 3, 4, 5, 6].map(across => {
    const lines = heights.flatMap((_, at) => (at % across ? [] : Math.max(...heights.slice(at, at + across))));
    const total = lines.reduce((sum, line) => sum + line, 0);
    return Math.min((width / across - PAIR_GAP - GAP * (sides - 1)) / sides, (height - CAPTION_HEIGHT * lines.length) / total);
  });
  $("pairs").style.setProperty("--tile", `${Math.floor(Math.min(MAX_TILE, Math.max(MIN_TILE, ...sizes)))}px`);
}

const formatCount = number => number.toLocaleString("en");

// Shows the thumbnails of several rows. `sheet` is null if its request has failed.
export function showSheet(model, sheet, choose) {
  const tiles = sheet?.tiles ?? [], size = new Map(model.splits).get(sheet?.query.split);
  const view = model.views.length > 1 ? `, ${model.views[sheet?.query.view]}` : "";
  const text = tiles.length ? `rows ${tiles[0].row} to ${tiles.at(-1).row} of ${formatCount(size)}${view}` : "";
  $("sheet-note").textContent = $("sheet-note").title = text;
  replaceKeepingFocus($("sheet"), tiles.map(tile => {
    const title = `Row ${tile.row}`, properties = { className: "tile", id: `row-${tile.row}`, title, ariaLabel: title };
    return element("button", { ...properties, onclick: () => choose(tile.row) }, observation(tile, title));
  }));
}

// Marks the current row's thumbnail.
export function markSheet(row) {
  for (const tile of $("sheet").children) tile.ariaCurrent = tile.id === `row-${row}`;
}

// Shows the charts of the distributions, or clears them if their request has failed.
export function showCharts(model, answer, query) {
  if (!answer) return $("charts").replaceChildren();
  const { legends, charts, more, rows, passing } = answer, size = new Map(model.splits).get(query.split);
  const keys = legends.map(legend);
  keys[0].classList.toggle("wide", keys.length < 2);
  const images = charts.flatMap(({ name, images }) => images.map((src, column) =>
    element("img", { src, alt: `Distribution of ${name}${column ? " by split" : ""}` })));
  const kind = model.is_dataset || model.has_tables ? (rows < size ? "random " : "") : "drawn ";
  let source = `From ${formatCount(rows)} ${kind}rows, in view ${model.views[query.view]}.`;
  if (more) source += ` Search to see the other ${more} variables.`;
  const count = passing === null ? "" : note(`${formatCount(passing)} of ${formatCount(size)} rows pass the filters.`, "wide count");
  $("charts").replaceChildren(count, ...keys, ...images, note(source, "wide"));
}
