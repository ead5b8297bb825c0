// Shows a line for each variable: its value, its equations, and the controls that intervene on it or filter by it.

import { $, element, replaceKeepingFocus, numberBox } from "./elements.js";
import { remainingParents, ruleElement, rulesInForce } from "./equations.js";
import { markGraphs, highlightNode } from "./graph.js";
import { isEmpty, noFilter, state } from "./state.js";

let lines = [];

// Builds the lines. `hold` is called with a variable's name and its value or filter, or null to release it.
export function buildVariables(model, hold) {
  lines = model.variables.map(variable => buildLine(variable, model, value => hold(variable.name, value)));
  replaceKeepingFocus($("variables"), lines.toSorted((a, b) => a.variable.rank - b.variable.rank).map(line => line.root));
}

function buildLine(variable, model, hold) {
  const { name } = variable;
  const controls = (model.is_dataset ? filterControls : interventionControls)(variable, model, hold);
  const [rules, findings, actual] = ["div", "span", "em"].map(tag => element(tag));
  findings.className = "findings";
  const release = () => {
    hold(null);
    $(`slider-${name}`).focus();
  };
  const root = element(
    "div",
    { className: "variable" },
    element("label", { htmlFor: `slider-${name}`, title: name }, name),
    controls.track,
    controls.value,
    element("button", { className: "release", ariaLabel: `Release ${name}`, title: "Release: Esc", onclick: release }, "×"),
    controls.below ?? "",
    element("div", { className: "rules" }, findings, rules, actual),
  );
  root.addEventListener("keydown", event => event.key === "Escape" && release());
  root.addEventListener("focusin", () => highlightNode(name));
  return { variable, controls, root, rules, findings, actual };
}

const slider = ({ low, high, step }, id, ariaLabel) => element("input", { type: "range", min: low, max: high, step, id, ariaLabel });

// Returns the slider's next stop in a direction, or the same value if that stop is beyond the slider's end.
function nextStop({ low, high, step, decimals }, value, direction) {
  const stops = (value - low) / step, index = direction > 0 ? Math.floor(stops + 1e-6) + 1 : Math.ceil(stops - 1e-6) - 1;
  const next = Number((low + index * step).toFixed(decimals));
  return (direction > 0 ? next > high : next < low) ? value : next;
}

function interventionControls(variable, model, hold) {
  const { name, categories } = variable, input = slider(variable, `slider-${name}`, name);
  const value = categories.length
    ? element("select", {}, ...categories.map((label, index) => new Option(label, index)))
    : element("input");
  Object.assign(value, { className: "value", id: `value-${name}`, ariaLabel: `Value of ${name}` });
  input.disabled = value.disabled = model.has_tables;
  input.oninput = () => hold(Number(input.value));
  let current, box;
  if (categories.length) value.onchange = () => hold(Number(value.value));
  else box = numberBox(value, { set: hold, step: direction => current !== undefined && hold(nextStop(variable, current, direction)) });
  const show = (rowValue, text) => {
    const held = state.do.get(name);
    current = held ?? rowValue;
    if (current !== undefined) input.value = current;
    input.ariaValueText = held === undefined ? text : `${categories[held] ?? held}, intervened on`;
    if (box) box.show(held === undefined ? text : String(held));
    else value.value = current ?? "";
  };
  return { track: element("div", { className: "track" }, input), value, show };
}

// A filter stays with the view in which it was set, so that looking at another view does not change the rows.
function filterControls(variable, model, hold) {
  const { name, categories } = variable, value = element("span", { className: "value" });
  const filter = () => state.filters.get(name) ?? noFilter(state.view);
  const update = changes => hold(isEmpty({ ...filter(), ...changes }) ? null : { ...filter(), ...changes });
  const part = (categories.length ? classFilter : rangeFilter)(variable, filter, update);
  const view = element("select", { ariaLabel: `View of the filter on ${name}`, onchange: () => update({ view: view.value }) });
  const inView = element("span", { className: "in-view", hidden: model.views.length < 2 }, " in ", view);
  const show = (_, text) => {
    value.textContent = value.title = text;
    if (state.filters.has(name) && !view.length) view.append(...model.views.map(each => new Option(each, each)));
    view.value = filter().view;
    part.show();
  };
  return { track: part.track, value, below: element("div", { className: "limits" }, ...part.limits, inView), show };
}

function classFilter({ name, categories }, filter, update) {
  const buttons = categories.map((label, index) => {
    const onclick = () => {
      const chosen = filter().classes ?? [];
      const classes = chosen.includes(index) ? chosen.filter(other => other !== index) : [...chosen, index];
      update({ classes: classes.length ? classes : null });
    };
    return element("button", { onclick }, label);
  });
  buttons[0].id = `slider-${name}`;
  buttons.forEach((button, index) => (button.ariaLabel = `${name} is ${categories[index]}`));
  const show = () => buttons.forEach((button, index) => (button.ariaPressed = Boolean(filter().classes?.includes(index))));
  return { track: element("div", { className: "classes" }, ...buttons), limits: [], show };
}

function rangeFilter(variable, filter, update) {
  const { name, low, high } = variable, ends = [low, high], words = ["from", "up to"];
  const range = () => [filter().low, filter().high];
  const setRange = ([low, high]) => update({ low, high });
  // The thumbs swap roles when they pass each other, so that two at the same place can move either way.
  const thumbs = [slider(variable, `slider-${name}`), slider(variable, `upper-${name}`)];
  for (const thumb of thumbs) {
    thumb.oninput = () => {
      const limits = range(), own = thumbs.indexOf(thumb), other = limits[1 - own] ?? ends[1 - own], value = Number(thumb.value);
      const side = (own ? value < other : value > other) ? 1 - own : own;
      if (side !== own) {
        thumbs.reverse();
        limits[own] = other === ends[own] ? null : other;
      }
      limits[side] = value === ends[side] ? null : value; // no limit at the end, since other rows may lie further out
      setRange(limits);
    };
  }
  const inputs = words.map(word => element("input", { ariaLabel: `${name} ${word}, typed` }));
  const boxes = inputs.map((input, side) => {
    const set = limit => setRange(range().with(side, limit));
    return numberBox(input, { set, step: direction => set(nextStop(variable, range()[side] ?? ends[side], direction)) });
  });
  const show = () => range().forEach((limit, side) => {
    Object.assign(thumbs[side], { value: limit ?? ends[side], ariaLabel: `${name} ${words[side]}` });
    boxes[side].show(String(limit ?? ""));
  });
  return { track: element("div", { className: "track double" }, ...thumbs), limits: ["from ", inputs[0], " to ", inputs[1]], show };
}

function formatValue({ categories, decimals }, value) {
  if (value === undefined) return "";
  const fixed = value.toFixed(Math.min(20, decimals || value % 1 ? Math.max(3, decimals) : 0));
  // Use an exponent if the box would cut digits off, or if the value would look like 0.
  const isUnreadable = fixed.length > 8 || (value !== 0 && Number(fixed) === 0);
  return categories[value] ?? (isUnreadable ? value.toExponential(2) : fixed);
}

// Updates the lines for one view of a row, under the interventions in `row.do`. Without a row, values are blank.
export function showVariables(row) {
  const marks = new Map();
  lines.forEach((line, index) => {
    const { variable, controls, root } = line, { name, low, high, kind } = variable;
    const factual = row?.factual[index], value = row?.values[index];
    const held = state.do.has(name) || state.filters.has(name);
    controls.show(value, formatValue(variable, value));
    root.hidden = !name.toLowerCase().includes(state.search.toLowerCase());
    root.classList.toggle("held", held);
    root.classList.toggle("unknown", !row);
    if (!row) return;
    const isApplied = Object.hasOwn(row.do, name), follows = !held && value !== factual;
    root.classList.toggle("follows", follows);
    controls.track.style.setProperty("--at", Math.min(1, Math.max(0, (factual - low) / (high - low))) || 0);
    line.actual.textContent = "";
    if (isApplied && row.do[name] !== value) line.actual.textContent = `${row.view} makes it ${formatValue(variable, value)}`;
    if (held && row.hasFailed) line.actual.textContent = `Not applied: the factual value is ${formatValue(variable, value)}`;
    const rules = rulesInForce(variable.rules, row, isApplied, row.targets[index]);
    const json = JSON.stringify(rules);
    if (line.drawn !== json) {
      line.drawn = json;
      line.rules.replaceChildren(...rules.map((rule, at) => ruleElement(rule, at || kind === "continuous" ? "" : kind)));
    }
    marks.set(name, { held, follows, target: row.targets[index], parents: remainingParents(rules, isApplied) });
  });
  if (row) markGraphs(marks);
}

// Shows the audit's findings beside the sliders. `marks` maps each factor to its findings.
export function showFindings(marks) {
  for (const { variable, findings } of lines) {
    const own = Object.hasOwn(marks, variable.name) ? marks[variable.name] : [];
    findings.replaceChildren(...own.map(({ kind, message }) => element("mark", { title: message }, kind)));
  }
}
