// Two runs side by side, step by step.

import { h } from "../dom.js";
import { asText, counted, duration } from "../format.js";
import { heading, link, some, stateOf, when } from "../parts/layout.js";
import { lengthOf, summary } from "../parts/timeline.js";
import { clipped } from "../parts/values.js";
import { call } from "../wire.js";

export const title = "Two runs";

export const load = ({ a = "", b = "" }) =>
  Promise.all([call("room_diff", { a, b }), call("room_run", { run: a }), call("room_run", { run: b })]);

export function render([differences, ...charts], route) {
  const ids = [route.a, route.b];
  const byStep = Map.groupBy(differences, (each) => each.step);
  const nodes = charts.map((chart) => new Map(chart.nodes.map((node) => [node.id, node])));
  const paths = [...new Set(nodes.flatMap((each) => [...each.keys()]))];
  const head = (chart, side) =>
    h(
      "",
      h("span.name", link({ view: "run", id: ids[side] }, chart.run.flow)),
      h(".quiet.small", h("code", chart.run.id), " · ", when(chart.run.time)),
    );
  const cell = (path) => (known, side) => {
    const node = known.get(path);
    return node
      ? link({ view: "run", id: ids[side], step: path }, stateOf(node.state, summary(node)))
      : h("span.quiet", "no such step");
  };
  const whole = (chart) => stateOf(chart.run.state, `${chart.run.state} · ${duration(lengthOf(chart))}`);
  const [shown, rest] = some(paths, 1000);
  const differing = paths.filter((path) => byStep.has(path)).length;
  return [
    heading(
      title,
      differences.length
        ? `They differ in ${differing} of ${counted(paths.length, "step")}`
        : "They do not differ",
    ),
    h(
      ".stack",
      h(
        ".card.sides",
        h(".pair.top", h("span"), charts.map(head)),
        block("The whole run", charts.map(whole), byStep.get("")),
        shown.map((path) => block(path, nodes.map(cell(path)), byStep.get(path))),
        rest,
      ),
    ),
  ];
}

function block(name, cells, differences = []) {
  const row = ({ field, a, b }) =>
    h(".pair", h("span.quiet.small", field), marked(a, b, "del"), marked(b, a, "ins"));
  return h(
    "section",
    { key: name, tabindex: -1, "data-row": true },
    h(".pair", h(differences.length ? "b" : "span.quiet", name), cells),
    differences.filter(({ field }) => field !== "state").map(row),
  );
}

/** One side, with the words marked from the first to the last that the other lacks. */
function marked(mine, theirs, mark) {
  if (mine === null) return h("span.quiet.small", "none");
  return clipped(asText(mine), (text) => {
    const [one, other] = [text, asText(theirs).slice(0, 2 * text.length + 100)].map((each) =>
      each.split(/\b/),
    );
    const most = Math.min(one.length, other.length);
    let [start, end] = [0, 0];
    while (start < most && one[start] === other[start]) start++;
    while (start + end < most && one.at(-1 - end) === other.at(-1 - end)) end++;
    const piece = (from, to) => one.slice(from, to).join("");
    return [piece(0, start), h(mark, piece(start, one.length - end)), piece(one.length - end)];
  });
}
