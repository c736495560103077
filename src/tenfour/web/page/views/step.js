// One step of a run in full, and what the person can do from it.

import { h } from "../dom.js";
import { clock, dollars, duration, number } from "../format.js";
import { field, opener } from "../parts/actions.js";
import { icon } from "../parts/icons.js";
import { facts, link, party, stateOf } from "../parts/layout.js";
import { onStep } from "../parts/run_decisions.js";
import { secondsOf } from "../parts/timeline.js";
import { clipped, patch, section, value } from "../parts/values.js";
import { go, href } from "../route.js";
import { call } from "../wire.js";
import { checkResult, taskProgress } from "./run_progress.js";

/** The details that have a place of their own. */
const PLACED = "agent request tokens cost exchanges launches checks reviews diff outside".split(" ");

/** What an agent was asked is in its request, unless that has been pruned or is on another machine. */
export async function loadStep({ imported }, run, path) {
  const step = await call("room_step", { run, step: path });
  const id = !imported && step.attempts.at(-1)?.details.request;
  const asked = id && (await call("show", { id }).catch(() => null));
  return { ...step, prompt: asked?.body };
}

export function fork({ run }, step) {
  const body = [
    h(
      "p",
      step
        ? ["A new run repeats ", h("code", step), " and what follows from it."]
        : "A new run repeats what did not finish.",
      " It also repeats what the patch would change. The rest is reused.",
    ),
    field("The input was", h("pre", JSON.stringify(run.input, null, 2))),
    field(
      "Patch for the input, as JSON",
      h("textarea.mono", {
        name: "patch",
        rows: 4,
        spellcheck: "false",
        placeholder: '{"name": "new value"}',
        autofocus: true,
      }),
    ),
    field("Steps to keep even so, separated by spaces", h("input.mono", { name: "keep", spellcheck: "false" })),
  ];
  const work = async ({ patch, keep }) => {
    const kept = keep.split(/[\s,]+/).filter(Boolean);
    go({ view: "run", id: await call("room_fork", { run: run.id, at_step: step, patch, keep: kept }) });
  };
  const title = step ? `Fork at ${step}` : "Fork this run";
  return opener(step ? "Fork from here…" : "Fork…", { title, body, verb: "Fork", work }, "primary");
}

export function stepPanel(chart, step, route, task) {
  const [last, ...earlier] = step.attempts.toReversed();
  const { agent, request } = last?.details ?? {};
  const close = h(
    "a.button.plain",
    { href: href({ ...route, step: null }), "aria-label": "Close" },
    icon("close"),
  );
  const node = last?.state === "running" && chart.nodes.find(({ id }) => id === step.id);
  const about = facts({
    State: [stateOf(step.state), step.reused && ", reused from the parent run"],
    Uses: h("code", step.uses),
    Agent: agent && (chart.imported ? agent : party(agent)),
    Request: request && !chart.imported && link({ view: "conversations", thread: request }, request),
    Time: last && duration(node ? secondsOf(node) : step.seconds),
    Tokens: step.tokens > 0 && number(step.tokens),
    Cost: step.cost > 0 && dollars(step.cost),
  });
  const blocked = chart.undecided?.find((each) => each.step === step.id);
  const past = (attempt, index) =>
    h(
      "details",
      h("summary", `Attempt ${earlier.length - index}, ${clock(attempt.time)}: ${attempt.state}`),
      given(attempt),
      outcome(attempt),
    );
  return h(
    "aside.card.panel.chosen",
    { key: step.id, "aria-label": "Step" },
    h("header", h("h2", step.id), h(".tools", !chart.imported && fork(chart, step.id), close)),
    h(".part", about),
    blocked && h(".part.tools", { key: blocked.attempts }, onStep(blocked)),
    task && taskProgress(chart.run.id, step, task),
    section(
      step.state === "skipped" ? "Why" : "Error",
      step.reason && h("pre", { class: step.state !== "skipped" && "error" }, step.reason),
    ),
    last && given(last, step.prompt),
    section("Output", step.state === "completed" && value(step.output)),
    last && outcome({ details: last.details }),
    section("Earlier attempts", earlier.length > 0 && earlier.map(past)),
  );
}

const turn = (role, content) => content && [h("h4", role), value(content)];

function given({ arguments: input, details: { exchanges, launches } }, prompt) {
  const exchange = ({ model, system, messages, reply }) => [
    turn("system", system),
    messages?.map(({ role, content }) => turn(role, content)),
    turn(`reply from ${model}`, reply),
  ];
  const launch = ({ agent, worker, transcript, result, error }, index) =>
    h(
      "details",
      h("summary", `${index + 1}. ${agent}, on ${worker}`),
      transcript.length ? transcript.map(({ role, text }) => turn(role, text)) : turn("answer", result),
      turn("error", error),
    );
  return [
    section("Input", input != null && value(input)),
    section("Prompt", prompt ? clipped(prompt) : exchanges?.map(exchange)),
    section("Workers", launches?.map(launch)),
  ];
}

function outcome({ error, details }) {
  const { checks, reviews, diff, outside } = details;
  const review = ({ agent, verdict, text }) => [
    h("h4", stateOf(verdict ?? "unreadable"), ` · ${agent}`),
    clipped(text),
  ];
  const rest = Object.entries(details).filter(([name]) => !PLACED.includes(name));
  return [
    section("Error", error && h("pre.error", error)),
    section("Checks", checks?.map(checkResult)),
    section("Reviews", reviews?.map(review)),
    section("Changed outside its own files", outside?.length > 0 && h("pre.error", outside.join("\n"))),
    section("Diff", diff && patch(diff)),
    section("Details", rest.length > 0 && value(Object.fromEntries(rest))),
  ];
}
