// The pieces that every view is laid out with.

import { h } from "../dom.js";
import { number, relative } from "../format.js";
import { amend, current, href } from "../route.js";
import { icon } from "./icons.js";

const ROWS = 100;
const TYPING_MS = 150;

const TONES = {
  good: "working active completed delivered ok direct broker passed ship",
  busy: "running claimed checked approved accepted in_progress forwarded relayed",
  warn: "needs_you waiting held queued interrupted reworking warning",
  bad: "failed refused unreachable expired stuck rethink",
  calm: "idle",
};

export const toneOf = (state) =>
  Object.keys(TONES).find((tone) => TONES[tone].split(" ").includes(state)) ?? "off";

/** A state as a coloured dot and a word: never the colour alone. */
export const stateOf = (state, text = state.replace("_", " ")) =>
  h("span.state", { class: toneOf(state) }, text);

export const tag = (text, tone) => h("span.tag", { class: tone }, text);

export const when = (time) =>
  time && h("time", { datetime: time, title: new Date(time).toString() }, relative(time));

export const link = (route, ...text) => h("a", { href: href(route) }, text);

export const party = (name) => h("a.name", { href: href({ view: "conversations", with: name }) }, name);

export const joined = (items, between = ", ") =>
  items.filter(Boolean).flatMap((item, index) => [index > 0 && between, item]);

/** Our own sentences, with `commands` set apart. */
export const prose = (text) => text.split("`").map((part, index) => (index % 2 ? h("code", part) : part));

export function heading(title, summary, ...tools) {
  return h("header.heading", h("", h("h1", title), summary && h("p.quiet", summary)), h(".tools", tools));
}

export function card({ title, count, tools }, ...content) {
  const head = h("header", h("h2", title, count > 0 && h("span.quiet", number(count))), h(".tools", tools));
  return h("section.card", { key: title, "aria-label": title }, head, content);
}

export function empty(picture, title, advice, action) {
  return h(".empty", icon(picture), h("h2", title), h("p", prose(advice)), action);
}

export const nothing = (advice) => h("p.nothing", prose(advice));

export function facts(entries) {
  const known = Object.entries(entries).filter(([, value]) => value || value === 0);
  return h(
    "dl.facts",
    known.map(([name, value]) => [h("dt", name), h("dd", value)]),
  );
}

/** Long lists are drawn in part. Gives the items to draw, and a link to the rest. */
export function some(items, most = ROWS) {
  const isCut = items.length > most && !current().all;
  const rest = isCut && h("p.nothing", link({ ...current(), all: 1 }, `Show all ${number(items.length)}`));
  return [isCut ? items.slice(0, most) : items, rest];
}

/** `columns` maps each title to a function of an item. A column with nothing in it is left out. */
export function table(items, keyOf, columns) {
  const [shown, rest] = some(items);
  const filled = Object.entries(columns)
    .map(([title, cell]) => [title, shown.map(cell)])
    .filter(([, cells]) => cells.some(Boolean));
  const row = (item, index) =>
    h(
      "tr",
      { key: keyOf(item), tabindex: -1, "data-row": true },
      filled.map(([title, cells]) => h("td", { key: title, "data-title": title }, cells[index])),
    );
  const titles = filled.map(([title]) => h("th", { scope: "col" }, title));
  return [h("table", h("thead", h("tr", titles)), h("tbody", shown.map(row))), rest];
}

let typing;

export function search(label, route) {
  const oninput = ({ target }) => {
    clearTimeout(typing);
    const apply = () =>
      current().view === route.view && amend({ q: target.value, before: null, thread: null, at: null });
    typing = setTimeout(apply, TYPING_MS);
  };
  const props = {
    key: route.with,
    type: "search",
    value: route.q,
    placeholder: label,
    "aria-label": label,
    oninput,
  };
  return h("label.search", icon("search"), h("input", props));
}

export function matching(items, route, wordsOf) {
  const wanted = route.q?.trim().toLowerCase();
  return wanted ? items.filter((item) => wordsOf(item).join(" ").toLowerCase().includes(wanted)) : items;
}
