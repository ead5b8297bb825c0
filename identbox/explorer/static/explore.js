// The page's main module. It connects the controls, the state and the server.
// Only one request for pictures runs at a time, and it is always for the newest state.

import { $, copyText, element, note, numberBox } from "./elements.js";
import { showGraphs } from "./graph.js";
import { fitPairs, markSheet, showCharts, showPair, showSheet } from "./pictures.js";
import { ask, hasMistakes, isConnected, reportMistakes } from "./requests.js";
import { fitToModel, readAddress, state, writeAddress } from "./state.js";
import { buildVariables, showFindings, showVariables } from "./variables.js";

// Times in milliseconds.
const POLL_INTERVAL = 250; // between checks for a saved config
const QUIET_PERIOD = 150; // without a change, before the sheet and the charts are requested
const QUICK_ANSWER = 400; // a request for the row that is younger than this is not aborted
const SLOW_START = 5000; // before the page explains that the renderer is still starting
const PLAY_INTERVAL = 350; // between the steps of a sequence that plays, unless the model gives a rate
const MAX_FPS = 30;
// The id of the element that shows each topic's answer.
const AREAS = { pair: "example", sheet: "sheet", population: "charts" };

// The server's last answers. `pair` is a row with its counterfactual. It and `sheet` include their queries.
let model = null, pair = null, sheet = null, isReviewed = false;
// State that lasts only during a gesture. A `seek` of 1 or -1 asks for the nearest row that passes the filters.
let seek = 0, dragged = null, playing = null, sheetFollows = false;
// For each topic, the query that was last asked, and the one that was last answered.
const asked = new Map(), answered = new Map();
let request = null, loop = null, lastChange = 0, statusText = null;

const sleep = milliseconds => new Promise(resolve => setTimeout(resolve, milliseconds));
const sizeOfSplit = () => new Map(model.splits).get(state.split);
const viewIndex = (name = state.view) => model.views.indexOf(name);
const isFiltered = () => model.is_dataset && Boolean(state.filters.size || state.environment);
const sheetStart = row => row - (row % model.sheet_rows);

// Returns the part of the state that decides the rows.
function rowsQuery() {
  const filters = [...state.filters].map(([name, filter]) => [name, { ...filter, view: viewIndex(filter.view) }]);
  const { split, environment } = state;
  const held = { do: Object.fromEntries(state.do), filters: Object.fromEntries(filters) };
  const timing = state.when === "always" ? {} : { when: state.when, when_step: state.when_step };
  return { version: model.version, seed: model.chosenSeed, split, environment, ...held, ...timing };
}

// Returns [topic, query, handler] for each request that the state needs, in the order in which they are sent.
// The sheet and the charts stay at one step while a sequence plays.
function neededRequests() {
  const rows = rowsQuery(), view = Math.max(0, viewIndex(playing?.from));
  const run = viewIndex() - (viewIndex() % model.views_at_once);
  return [
    ["pair", { ...rows, row: state.row, seek, view: run }, receivePair],
    ["population", { ...rows, view, search: state.search }, (answer, query) => showCharts(model, answer, query)],
    ["sheet", { ...rows, row: state.sheet, view }, receiveSheet],
  ];
}

const isUnsent = ([topic, query]) => asked.get(topic) !== JSON.stringify(query);

// Applies changes to the state, and updates the page.
function change(changes = {}) {
  reportMistakes("notice", []);
  reportMistakes("yaml", []);
  Object.assign(state, changes);
  refresh();
}

// Redraws the page, aborts an outdated request, and makes sure that the needed requests are sent.
function refresh() {
  writeAddress();
  draw();
  const due = neededRequests().filter(isUnsent).map(([topic]) => topic);
  if (due.length) lastChange = performance.now();
  // Wait for a quick answer instead of aborting it, so that pictures keep appearing during a drag.
  const isQuick = request?.topic === "pair" && performance.now() - request.since < QUICK_ANSWER;
  if (request && !isQuick && (due.includes("pair") || due.includes(request.topic))) request.abort();
  loop ??= sendRequests().finally(() => (loop = null));
}

// Sends the needed requests one after another, until none is left.
async function sendRequests() {
  for (let next; (next = neededRequests().find(isUnsent)); ) {
    const [topic, query, show] = next;
    if (topic !== "pair" && performance.now() - lastChange < QUIET_PERIOD) {
      await sleep(10);
      continue;
    }
    const controller = new AbortController();
    // The factual side need not be sent again while only the intervention changes.
    const knownFactual = topic === "pair" && pair?.row === query.row &&
      ["version", "split", "view"].every(key => pair.query[key] === query[key]) && pair.factual;
    request = Object.assign(controller, { topic, since: performance.now() });
    asked.set(topic, JSON.stringify(query));
    const timers = [setTimeout(setStatusText, QUIET_PERIOD, "Working…")];
    if (model.slow_start && !pair) timers.push(setTimeout(setStatusText, SLOW_START, model.slow_start));
    const answer = await ask(topic, { ...query, dragged, has_factual: Boolean(knownFactual) }, controller.signal);
    timers.forEach(clearTimeout);
    request = null;
    if (controller.signal.aborted) asked.delete(topic);
    else if (answer !== undefined && query.version === model.version) {
      answered.set(topic, JSON.stringify(query));
      show(answer, query, knownFactual);
    }
    draw();
  }
  setStatusText(null);
}

function setStatusText(text) {
  statusText = text;
  drawStatus();
}

// Stores the answer for a row. If the request failed, the previous row is cleared.
function receivePair(answer, query, knownFactual) {
  const isNewest = !isUnsent(neededRequests()[0]), row = answer?.row ?? null;
  pair = answer && { factual: row === null ? null : knownFactual, ...answer, query, model };
  if (row !== null && query.seek && seek && state.row === query.row && state.split === query.split) {
    state.row = row;
    if (isNewest) {
      seek = 0;
      for (const queries of [asked, answered]) queries.set("pair", JSON.stringify({ ...query, row, seek }));
    }
  }
  if (isNewest && row !== null && sheetFollows) turnSheetTo(row);
  writeAddress(isNewest && Boolean(query.seek));
}

function receiveSheet(answer, query) {
  sheet = answer && { ...answer, query };
  showSheet(model, sheet, row => goTo(row));
}

// Returns whether the last answer is for the row and the view in the controls. If not, no value is shown.
const isPairCurrent = () =>
  pair?.model === model && model.chosenSeed === state.seed && pair.query.split === state.split &&
  pair.row === state.row && Boolean(pair.factual.values[viewIndex() - pair.first]);

// Returns whether the sliders of a query act at a step.
const actsAt = ({ when, when_step }, step) => !when || (when === "at" ? step === when_step : step >= when_step);

function draw() {
  const view = viewIndex(), current = isPairCurrent();
  let row = null;
  if (current) {
    const at = view - pair.first, side = pair.counterfactual ?? pair.factual;
    row = {
      values: side.values[at],
      targets: side.targets[at],
      offset: side.offsets[at],
      environment: side.environment,
      factual: pair.factual.values[at],
      do: pair.counterfactual && actsAt(pair.query, view) ? pair.query.do : {},
      view: state.view,
      isFirstStep: view === 0 && !model.burn_in,
      hasFailed: Boolean(pair.mistakes),
    };
    showGraphs(side.graphs ?? pair.factual.graphs);
  }
  if (current || !pair?.factual) showPair(model, pair, view, chooseView);
  showVariables(row);
  markSheet(state.row);
  for (const [topic, query] of neededRequests()) {
    const isStale = answered.get(topic) !== JSON.stringify(query) || model.chosenSeed !== state.seed;
    $(AREAS[topic]).classList.toggle("stale", isStale);
  }
  drawControls(view, current);
  drawCommand(current);
  drawStatus();
}

function drawControls(view, current) {
  rowBox.show(String(state.row));
  seedBox.show(state.seed ?? model.seed ?? "");
  $("split").value = state.split;
  $("environment").value = state.environment ?? "";
  $("environment").classList.toggle("held", Boolean(state.environment));
  const own = current && pair.factual.environment, defaultLabel = model.is_dataset ? "any" : "own";
  $("environment").options[0].text = own ? `${defaultLabel} (${own})` : defaultLabel;
  $("previous").disabled = state.row === 0;
  $("next").disabled = state.row === sizeOfSplit() - 1;
  $("outside").hidden = !(current && pair.passes === false && !seek);
  $("sheet-previous").disabled = !sheet || sheet.earlier === null;
  $("sheet-next").disabled = !sheet || sheet.later === null;
  $("when").value = state.when;
  $("when-step").hidden = state.when === "always";
  whenBox.show(String(state.when_step ?? ""));
  $("step").value = view;
  $("step-name").textContent = $("step").ariaValueText = state.view;
  $("step-previous").disabled = view === 0;
  $("step-next").disabled = view === model.views.length - 1;
  if ($("search").value !== state.search) $("search").value = state.search;
  $("reset").disabled = !state.do.size && !state.filters.size && !state.environment;
}

function drawCommand(current) {
  const named = (name, value) => model.variables.find(variable => variable.name === name)?.categories[value] ?? value;
  const done = Object.entries(pair?.query.do ?? {}).map(([name, value]) => `${name} = ${named(name, value)}`).join(", ");
  const parts = [pair?.query.environment && `environment ${pair.query.environment}`, done && `do(${done})${pair.query.when ? ` ${pair.query.when} step ${pair.query.when_step}` : ""}`];
  $("intervention").textContent = $("intervention").title = parts.filter(Boolean).join(", ");
  const shells = Object.keys(pair?.commands ?? {});
  if (shells.length > 1 && !$("shell").length) $("shell").append(...shells.map(shell => new Option(shell)));
  $("shell").hidden = shells.length < 2;
  // While the files have a mistake, the command would not give what is shown.
  const text = hasMistakes("state") ? "" : command();
  if ($("command").textContent !== text) {
    $("command").replaceChildren(...text.split(/(?<= )(?=-)/).map(part => element("span", {}, part)));
  }
  $("copy-command").disabled = !(current && text);
  $("copy-yaml").disabled = !(current && text) || model.has_tables || !isConnected();
}

const command = () => pair?.commands?.[$("shell").value] ?? Object.values(pair?.commands ?? {})[0] ?? "";

function drawStatus() {
  const idle = model?.is_dataset ? "Stored rows" : ["Following saves", model?.renderer].filter(Boolean).join(" · ");
  const text = isConnected() ? statusText ?? idle : "Not connected";
  if ($("status").textContent !== text) $("status").textContent = text;
  $("status").className = isConnected() ? (statusText ? "working" : "") : "down";
}

// Sets a variable's intervention (a number) or its filter. Null releases the variable.
function hold(name, value) {
  const held = model.is_dataset ? state.filters : state.do;
  if (value === null) held.delete(name);
  else held.set(name, value);
  dragged = model.is_dataset ? null : name;
  changeRows();
}

// Applies changes that affect which rows exist. The current row stays if it still passes the filters.
function changeRows(changes = {}) {
  Object.assign(state, changes);
  seek = isFiltered() ? 1 : 0;
  sheetFollows = false;
  change(model.is_dataset ? { sheet: isFiltered() ? 0 : sheetStart(state.row) } : {});
}

function chooseView(view) {
  play(false);
  change({ view: model.views[view] ?? state.view });
}

// Goes to the nearest passing row in a direction. Without a direction, the filters are ignored.
function goTo(wanted, direction = 0) {
  const row = Math.max(0, Math.min(Math.round(wanted), sizeOfSplit() - 1));
  seek = isFiltered() ? direction : 0;
  dragged = null;
  sheetFollows = isFiltered();
  change(isFiltered() ? { row } : { row, sheet: sheetStart(row) });
}

// Moves the sheet so that it contains the row.
function turnSheetTo(row) {
  const [first, last] = [sheet?.tiles[0]?.row, sheet?.tiles.at(-1)?.row];
  if (row < first && row >= (sheet.earlier ?? Infinity)) state.sheet = sheet.earlier;
  else if (!(first <= row && row <= last)) state.sheet = row;
  sheetFollows = false;
}

function play(on) {
  clearInterval(playing?.timer);
  // A rate that a screen cannot show is kept by skipping steps.
  const stride = Math.ceil((model.fps ?? 1) / MAX_FPS), interval = model.fps ? (1000 * stride) / model.fps : PLAY_INTERVAL;
  const step = () => {
    if (!isPairCurrent()) return;
    state.view = model.views[viewIndex() + stride] ?? model.views[0];
    refresh();
  };
  playing = on ? { from: state.view, timer: setInterval(step, interval) } : null;
  $("play").textContent = on ? "Pause" : "Play";
}

// Shows a state that did not come from the controls: that of the URL, or the old state with a new model.
function restore(notices) {
  play(false);
  seek = 0;
  dragged = null;
  sheetFollows = false;
  notices = [...notices, ...fitToModel(model)];
  if ($("search").hidden) state.search = "";
  if (notices.length) reportMistakes("notice", notices.map(message => ({ message })));
  refresh();
}

// Rebuilds the controls for a model that the server has sent.
function useModel(next, notices) {
  if (state.view === model?.views[0] && !next.views.includes(state.view)) state.view = null; // it was only the default
  model = next;
  document.title = `${model.name} · identbox`;
  document.body.classList.toggle("dataset", model.is_dataset);
  $("name").textContent = model.name;
  $("description").textContent = $("description").title = model.description;
  $("search").hidden = model.variables.length <= 12;
  const hint = model.is_dataset ? "Drag to filter" : model.has_tables ? "The rows come from a table" : "Drag to intervene";
  $("hint").textContent = $("search").hidden ? hint : "";
  $("split").replaceChildren(...model.splits.map(([name]) => new Option(name, name)));
  const environments = model.has_tables ? [] : model.environments;
  $("environment").replaceChildren(...["", ...environments].map(name => new Option(name, name)));
  $("environments").hidden = !environments.length;
  $("seeds").hidden = model.seed === null;
  $("seed").readOnly = model.is_dataset;
  $("steps").hidden = !model.is_sequence && model.views.length <= model.views_at_once;
  $("timing").hidden = !model.is_sequence || model.is_dataset || model.has_tables;
  $("action-key").hidden = !model.has_actions;
  $("possible-key").hidden = !model.has_dynamics;
  $("step").max = model.views.length - 1;
  $("copying").hidden = $("verdicts-note").hidden = model.is_dataset;
  $("held-key").textContent = model.is_dataset ? "filtered" : "held";
  $("warnings").replaceChildren(...model.warnings.map(text => element("p", { className: "verdict finding" }, `Warning: ${text}`)));
  $("review").replaceChildren(note("Checking the config and auditing its observations…", "waiting"));
  isReviewed = false;
  for (const topic of ["pair", "counterfactual", "sheet", "population", "review"]) reportMistakes(topic, []);
  buildVariables(model, hold);
  restore(notices);
}

// Asks the server whether the model has changed, and fetches the review once it is ready.
async function poll() {
  const seed = state.seed, wasConnected = isConnected();
  const answer = await ask("state", { version: model?.version, seed });
  if (answer && !wasConnected) asked.clear();
  if (answer && seed === state.seed) {
    state.seed = answer.seed;
    const notices = [...addressNotices.splice(0), ...(answer.notice ? [answer.notice] : [])];
    if (answer.model) useModel({ ...answer.model, chosenSeed: answer.seed }, notices);
    else if (notices.length) restore(notices);
  }
  if (answer && model && !asked.size) refresh();
  if (model) drawCommand(isPairCurrent());
  else writeAddress();
  drawStatus();
  // The review starts after the first pictures, so that it does not slow them down.
  if (answer && model && !isReviewed && asked.has("sheet")) {
    const review = await ask("review", rowsQuery());
    isReviewed = Boolean(review?.html || hasMistakes("review"));
    if (isReviewed) $("review").innerHTML = review?.html ?? ""; // the server has escaped the user's text
    showFindings(review?.marks ?? {});
  }
  setTimeout(poll, POLL_INTERVAL);
}

// Copies the text for the current state, after waiting for its row.
async function copy(button, getText) {
  while (request?.topic === "pair" || (loop && isUnsent(neededRequests()[0]))) await sleep(10);
  const label = (button.dataset.label ??= button.textContent);
  const text = !$("example").classList.contains("stale") && pair?.commands && (await getText());
  button.textContent = text && (await copyText(text)) ? "Copied" : "Not copied";
  setTimeout(() => (button.textContent = label), 1200);
}

const stepRow = direction => goTo(state.row + direction, direction);
const rowBox = numberBox($("row"), {
  read: text => (/^\d[\d,_ ]*$/.test(text) ? Number(text.replace(/\D/g, "")) : Number(text || NaN)),
  set: row => goTo(row),
  step: stepRow,
});
const seedBox = numberBox($("seed"), {
  read: text => text || null,
  set: seed => change({ seed }),
  step: direction => {
    const seed = /^\d+$/.test($("seed").value) ? BigInt($("seed").value) + BigInt(direction) : -1;
    if (seed >= 0) change({ seed: String(seed) });
  },
});
const actAtStep = step => change({ when_step: Math.max(0, Math.min(Math.round(step ?? 0), model.views.length - 1)) });
const whenBox = numberBox($("when-step"), { set: actAtStep, step: direction => actAtStep(state.when_step + direction) });
$("when").onchange = () => change({ when: $("when").value, when_step: state.when_step ?? viewIndex() });
// An environment belongs to the split that it was chosen for.
$("split").onchange = () => changeRows({ split: $("split").value, environment: null, row: 0, sheet: 0 });
$("environment").onchange = () => changeRows({ environment: $("environment").value || null });
$("reset").onclick = () => changeRows({ do: new Map(), filters: new Map(), environment: null });
$("previous").onclick = () => stepRow(-1);
$("next").onclick = () => stepRow(1);
$("sheet-previous").onclick = () => change({ sheet: sheet.earlier });
$("sheet-next").onclick = () => change({ sheet: sheet.later });
$("step").oninput = () => chooseView(Number($("step").value));
$("step-previous").onclick = () => chooseView(viewIndex() - 1);
$("step-next").onclick = () => chooseView(viewIndex() + 1);
$("play").onclick = () => {
  play(!playing);
  change();
};
$("search").oninput = () => change({ search: $("search").value });
$("shell").onchange = draw;
$("copy-yaml").onclick = () => copy($("copy-yaml"), async () => (await ask("yaml", rowsQuery()))?.yaml);
$("copy-command").onclick = () => copy($("copy-command"), command);
document.onkeydown = event => {
  const button = $({ "[": "previous", "]": "next" }[event.key]);
  if (!button || event.target.type === "search" || event.metaKey) return;
  event.preventDefault();
  button.click();
};
// Write the URL as soon as a gesture ends, so that a reload right after it loses nothing.
for (const type of ["change", "click", "keyup"]) document.addEventListener(type, () => writeAddress(true));
window.onhashchange = () => {
  addressNotices.push(...readAddress());
  if (model) restore(addressNotices.splice(0));
};
new ResizeObserver(fitPairs).observe($("pairs"));
const addressNotices = readAddress();
poll();
