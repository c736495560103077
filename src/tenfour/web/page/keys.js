// The keyboard. Everything is a link, a button or a field, so Tab and Enter reach it all; these are short cuts.

import { h } from "./dom.js";
import { ask } from "./parts/actions.js";
import { write } from "./parts/composer.js";
import { go } from "./route.js";
import { switchTheme } from "./theme.js";
import { TABS } from "./views/index.js";

const HELP = [
  ["1 – 7", "Go to a view"],
  ["j  k", "Next and previous row"],
  ["/", "Search or filter"],
  ["w", "Write a message"],
  ["Enter", "Open the row, or send the message; with Shift, start a new line"],
  ["Esc", "Leave a field or a dialog"],
  ["t", "Light or dark"],
  ["?", "This list"],
];

export function showKeys() {
  const rows = HELP.map(([key, meaning]) => [h("dt", h("kbd", key)), h("dd", meaning)]);
  ask({ title: "Keyboard", body: h("dl.facts", rows) });
}

function step(by) {
  const rows = [...document.querySelectorAll("main [data-row]")];
  const at = rows.findLastIndex((row) => row.contains(document.activeElement));
  rows.at(at < 0 ? Math.min(by, 0) : (at + by) % rows.length)?.focus();
}

const KEYS = {
  ...Object.fromEntries(TABS.map(({ view }, index) => [index + 1, () => go({ view })])),
  j: () => step(1),
  k: () => step(-1),
  "/": () => document.querySelector("main [type=search]")?.focus(),
  w: write,
  t: switchTheme,
  "?": showKeys,
};

export function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || document.querySelector("dialog[open]")) return;
  if (event.target.matches("input, textarea, select")) {
    if (event.key === "Escape") event.target.blur();
  } else if (event.key === "Enter" && event.target.matches("[data-row]:not(a)")) {
    (event.target.querySelector("a[data-opens]") ?? event.target.querySelector("a"))?.click();
  } else if (Object.hasOwn(KEYS, event.key)) {
    event.preventDefault();
    KEYS[event.key]();
  }
}
