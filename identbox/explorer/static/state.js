// The user's choices. They are stored in the URL, and every request and copied command is built from them.

// Milliseconds between two writes of the address. Browsers ignore a page that writes it too often.
const MIN_WRITE_INTERVAL = 100;

// Views are stored by name, so that they survive an edit of the config. A filter is {view, low, high, classes}.
const initial = () => ({
  seed: null, split: null, environment: null, row: 0, view: null, sheet: null, search: "", when: "always", when_step: null,
  do: new Map(), filters: new Map(),
});
export const state = initial();

// Reads the state from the URL. Invalid parts are left out, and a notice for each is returned.
export function readAddress() {
  Object.assign(state, initial());
  const notices = [];
  for (const [key, text] of new URLSearchParams(location.hash.slice(1))) {
    const [, kind, name] = key.match(/^(do|from|to|classes|in)\.(.+)$/) ?? [];
    const number = text.trim() === "" ? NaN : Number(text);
    const filter = changes => state.filters.set(name, { ...noFilter(null), ...state.filters.get(name), ...changes });
    if (["seed", "split", "environment", "view", "search"].includes(key) && text) state[key] = text;
    else if (key === "when" && ["at", "from"].includes(text)) state.when = text;
    else if (["row", "sheet", "when_step"].includes(key) && Number.isSafeInteger(number) && number >= 0) state[key] = number;
    else if (kind === "do" && Number.isFinite(number)) state.do.set(name, number);
    else if (kind === "from" && Number.isFinite(number)) filter({ low: number });
    else if (kind === "to" && Number.isFinite(number)) filter({ high: number });
    else if (kind === "classes" && /^\d{1,9}(-\d{1,9})*$/.test(text)) filter({ classes: text.split("-").map(Number) });
    else if (kind === "in") filter({ view: text });
    else notices.push(`The address has ${key}=${text}, which is left out.`);
  }
  return notices;
}

export const noFilter = view => ({ view, low: null, high: null, classes: null });
export const isEmpty = filter => [filter.low, filter.high, filter.classes].every(limit => limit === null);

let lastWrite = -Infinity, timer = null;

// Writes the state to the URL. This also removes the token from it, since the cookie now holds that.
export function writeAddress(atOnce = false) {
  clearTimeout(timer);
  const entries = ["seed", "split", "environment", "row", "view", "sheet", "search"].map(key => [key, state[key]]);
  if (state.when !== "always") entries.push(["when", state.when], ["when_step", state.when_step]);
  for (const [name, value] of state.do) entries.push([`do.${name}`, value]);
  for (const [name, { view, low, high, classes }] of state.filters) {
    entries.push([`from.${name}`, low], [`to.${name}`, high], [`classes.${name}`, classes?.join("-")], [`in.${name}`, view]);
  }
  const hash = `#${new URLSearchParams(entries.filter(([, value]) => (value ?? "") !== ""))}`;
  if (hash === location.hash && !location.search) return;
  if (atOnce || performance.now() - lastWrite >= MIN_WRITE_INTERVAL) {
    lastWrite = performance.now();
    try {
      return history.replaceState(null, "", location.pathname + hash);
    } catch {
      // Too many writes: try again below.
    }
  }
  timer = setTimeout(writeAddress, MIN_WRITE_INTERVAL);
}

// Removes from the state whatever the model lacks, and fills in defaults. Returns a notice for each removal.
export function fitToModel(model) {
  const dropped = [];
  const keep = (kind, name, known) => {
    if (name !== null && !known.includes(name)) dropped.push(`There is no ${kind} '${name}', so it is left out.`);
    return known.includes(name) ? name : null;
  };
  const sizes = new Map(model.splits), names = model.variables.map(variable => variable.name);
  state.split = keep("split", state.split, [...sizes.keys()]) ?? (sizes.has("train") ? "train" : model.splits[0][0]);
  state.environment = keep("environment", state.environment, model.has_tables ? [] : model.environments);
  state.view = keep("view", state.view, model.views) ?? model.views[0];
  for (const name of state.do.keys()) {
    if (!keep("slider", name, model.is_dataset || model.has_tables ? [] : names)) state.do.delete(name);
  }
  for (const [name, filter] of state.filters) {
    filter.view = keep("view", filter.view ?? state.view, model.views);
    if (!keep("filter", name, model.is_dataset ? names : []) || !filter.view || isEmpty(filter)) state.filters.delete(name);
  }
  if (!model.is_sequence || model.is_dataset || model.has_tables) state.when = "always";
  if (state.when !== "always" && state.when_step >= model.views.length) dropped.push(`There is no step ${state.when_step}, so the sliders act at the last.`);
  if (state.when_step !== null || state.when !== "always") state.when_step = Math.min(state.when_step ?? 0, model.views.length - 1);
  const last = sizes.get(state.split) - 1;
  if (state.row > last) dropped.push(`The split '${state.split}' has no row ${state.row}, so its last is shown.`);
  state.row = Math.min(state.row, last);
  if (state.sheet === null || state.sheet > last) state.sheet = state.row - (state.row % model.sheet_rows);
  return dropped;
}
