// One run: its graph, its timeline, and the chosen step.

import { h } from "../dom.js";
import { counted, dollars, duration } from "../format.js";
import { ask, button, field } from "../parts/actions.js";
import { stopRun } from "../parts/decisions.js";
import { graph } from "../parts/graph.js";
import { card, heading, joined, link, nothing, prose, stateOf, tag, toneOf, when } from "../parts/layout.js";
import { resumeRun } from "../parts/run_decisions.js";
import { lengthOf, summary, timeline } from "../parts/timeline.js";
import { section, value } from "../parts/values.js";
import { go, href } from "../route.js";
import { call } from "../wire.js";
import { branchCard, failedSteps, isUnderWay, loadTask, tasksUnderWay } from "./run_progress.js";
import { fork, loadStep, stepPanel } from "./step.js";

export const title = "Run";

const MOST_DRAWN = 1000;

/** What can no longer change is not loaded again. */
export async function load({ id = "", step: path }, earlier) {
  const isSame = earlier?.id === id;
  const isFinal = isSame && (earlier.chart.imported || earlier.chart.run.state === "completed");
  const chart = isFinal ? earlier.chart : await call("room_run", { run: id });
  const mark = path && JSON.stringify([path, chart.nodes.find((node) => node.id === path)]);
  const step = path && (isSame && earlier.mark === mark ? earlier.step : await loadStep(chart, id, path));
  const task = step && isUnderWay(step) && !chart.imported && (await loadTask(id, step));
  return { id, chart, mark, step, task };
}

export function render({ id, chart, step, task }, route) {
  const { run, nodes, imported } = chart;
  const recorded = (name) => nodes.reduce((sum, node) => sum + ((!node.reused && node[name]) || 0), 0);
  // A step's record has what it spent only once it has ended.
  const total = (name) => Math.max(recorded(name), chart.spent?.[name] ?? 0);
  const done = nodes.filter((node) => ["completed", "skipped"].includes(node.state)).length;
  const about = [
    h("code", run.id),
    when(run.time),
    `${done} of ${counted(nodes.length, "step")}`,
    duration(lengthOf(chart)),
    total("tokens") > 0 && counted(total("tokens"), "token"),
    total("cost") > 0 && dollars(total("cost")),
    run.parent && ["forked from ", link({ view: "run", id: run.parent }, run.parent)],
  ];
  const canResume = !imported && ["failed", "interrupted", "waiting"].includes(run.state);
  return [
    heading(
      [run.flow, stateOf(run.state), imported && tag("from a file")],
      joined(about, " · "),
      canResume && button("Resume", () => resumeRun(id)),
      ["running", "queued"].includes(run.state) && stopRun(id, "Stop…"),
      button("Compare…", () => chooseOther(id, run)),
      !imported && !step && fork(chart),
    ),
    h(
      ".stack",
      branchCard(chart),
      failedSteps(chart, route),
      card({ title: "Graph" }, picture(nodes, route)),
      h(
        ".split",
        card({ title: "Timeline" }, timeline(chart, route)),
        step ? stepPanel(chart, step, route, task) : runPanel(chart, route),
      ),
    ),
  ];
}

function picture(nodes, route) {
  const inside = Map.groupBy(nodes, (node) => node.within);
  if (inside.get("").length > MOST_DRAWN)
    return nothing("This run has too many steps to draw. The timeline lists them.");
  const box = (node) => {
    const parts = inside.get(node.id);
    const progress = parts && `${parts.filter((part) => part.state === "completed").length}/${parts.length}`;
    return {
      id: node.id,
      after: node.needs,
      href: href({ ...route, step: node.id }),
      tone: toneOf(node.state),
      note: joined([summary(node), progress ?? node.uses], " · "),
      isChosen: node.id === route.step?.split(/[/[]/)[0],
    };
  };
  return graph("Steps, each after those that it waits for", inside.get("").map(box));
}

function runPanel({ run, nodes, imported }, route) {
  const advice =
    "This run is from a file. To fork it, use `tenfour replay fork FILE`, which first shows what it would run.";
  return h(
    "aside.card.panel",
    h("header", h("h2", "The whole run")),
    section("Under way", tasksUnderWay(nodes, route)),
    section("Error", run.reason && h("pre.error", run.reason)),
    section("Warnings", run.warnings.length > 0 && run.warnings.map((warning) => h("p", warning))),
    section("Input", value(run.input)),
    section("Output", run.state === "completed" && value(run.output)),
    h(
      "p.part.quiet",
      prose(
        imported ? advice : "Choose a step to see what it was given and what it made, or to fork from it.",
      ),
    ),
  );
}

async function chooseOther(id, run) {
  const others = (await call("room_runs", { limit: 100 })).filter((each) => each.id !== id);
  if (!others.length) throw new Error("There is no other run to compare it with. Fork this one first.");
  const likely = others.find((each) => each.id === run.parent || each.parent === run.id);
  const option = (each) =>
    h("option", { value: each.id, selected: each === likely }, `${each.flow} · ${each.id} · ${each.state}`);
  const pair = (other) =>
    others.find((each) => each.id === other).time < run.time ? { a: other, b: id } : { a: id, b: other };
  ask({
    title: "Compare two runs",
    body: field("Beside this one, show", h("select", { name: "other" }, others.map(option))),
    verb: "Compare",
    work: ({ other }) => go({ view: "compare", ...pair(other) }),
  });
}
