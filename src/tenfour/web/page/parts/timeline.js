// When each attempt at each step ran.

import { h } from "../dom.js";
import { duration } from "../format.js";
import { href } from "../route.js";
import { some, stateOf, toneOf } from "./layout.js";

const ROWS = 1000;

const startOf = (span) => Date.parse(span.time);
const endOf = (span) => (span.state === "running" ? Date.now() : startOf(span) + span.seconds * 1000);

/** What a fork reused ran before it began, and takes none of its time. */
const spansOf = (node) => (node.reused ? [] : node.spans);

export const secondsOf = (node) =>
  spansOf(node).reduce((sum, span) => sum + endOf(span) - startOf(span), 0) / 1000;

export function lengthOf({ run, nodes }) {
  const end = nodes.flatMap(spansOf).reduce((last, span) => Math.max(last, endOf(span)), 0);
  return Math.max(end - Date.parse(run.time), 0) / 1000;
}

export function timeline(chart, route) {
  const [began, whole] = [Date.parse(chart.run.time), lengthOf(chart) * 1000 || 1];
  const share = (milliseconds) => `${((100 * Math.max(milliseconds, 0)) / whole).toFixed(2)}%`;
  const bar = (span) => {
    const style = `left: ${share(startOf(span) - began)}; width: ${share(endOf(span) - startOf(span))}`;
    return h("i", { class: toneOf(span.state), style, title: span.state });
  };
  const row = (node) =>
    h(
      "a.lane",
      {
        key: node.id,
        href: href({ ...route, step: node.id }),
        "aria-current": node.id === route.step,
        tabindex: route.step && node.id !== route.step && -1, // So that Tab leads on to the chosen step's panel.
        "data-row": true,
      },
      h("span.label", { class: node.within && "inner", title: node.id }, stateOf(node.state, node.id)),
      h("span.track", spansOf(node).map(bar)),
      h("span.quiet.small", summary(node)),
    );
  const [shown, rest] = some(chart.nodes, ROWS);
  return h(".timeline", shown.map(row), rest);
}

export function summary(node) {
  if (node.reused) return "reused";
  if (node.spans.at(-1)?.state === "running") return `${node.state}, ${duration(secondsOf(node))}`;
  return node.state === "completed" ? duration(secondsOf(node)) : node.state;
}
