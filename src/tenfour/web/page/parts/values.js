// A step's data, as text.

import { h } from "../dom.js";
import { asText, number } from "../format.js";
import { redraw } from "../live.js";
import { Data } from "../wire.js";

const CHARACTERS = 20_000;
const unfolded = new Set();

export function clipped(text, draw = (shown) => shown) {
  const mark = `${text.length} ${text.slice(0, 100)}`;
  if (text.length <= CHARACTERS || unfolded.has(mark)) return h("pre", { tabindex: 0, dir: "auto" }, draw(text));
  const more = h(
    "button.inline",
    { onclick: () => redraw(unfolded.add(mark)) },
    `Show all ${number(text.length)} characters`,
  );
  return h("pre", { tabindex: 0, dir: "auto" }, draw(text.slice(0, CHARACTERS)), "… ", more);
}

/** An object is shown field by field, so that text in it reads as text and not as JSON. */
export function value(data) {
  const entries = data instanceof Data ? Object.entries(data).filter(([, each]) => each !== "") : [];
  if (!entries.length || entries.length > 20) return clipped(asText(data));
  const flat = (each) =>
    JSON.stringify(each).length < 60 && typeof each !== "string" ? JSON.stringify(each) : asText(each);
  return h(
    "dl.fields",
    entries.map(([name, each]) => [h("dt", name), h("dd", clipped(flat(each).trimEnd()))]),
  );
}

const SIGNS = [
  [/^(diff |index |--- |\+\+\+ |@@)/, "quiet"],
  [/^\+/, "added"],
  [/^-/, "removed"],
];

export function patch(text) {
  const line = (each) => h("span.line", { class: SIGNS.find(([sign]) => sign.test(each))?.[1] }, each || " ");
  return clipped(text.trimEnd(), (shown) => shown.split("\n").map(line));
}

export const section = (title, content) =>
  content && h("section.part", { key: title, "aria-label": title }, h("h3", title), content);
