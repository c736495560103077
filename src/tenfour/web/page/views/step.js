// One step of a run in full, and what the person can do from it.

import { h } from "../dom.js";
import { clock, dollars, duration, number } from "../format.js";
import { button, field, opener } from "../parts/actions.js";
import { icon } from "../parts/icons.js";
import { facts, link, party, stateOf } from "../parts/layout.js";
import { patch, section, value } from "../parts/values.js";
import { go, href } from "../route.js";
import { call } from "../wire.js";

export function fork({ run }, step) {
  const body = [
    h(
      "p",
      step
        ? ["A new run repeats ", h("code", step), " and what follows from it."]
        : "A new run repeats what did not finish.",
      " The rest is reused.",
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
  ];
  const work = async ({ patch }) =>
    go({ view: "run", id: await call("room_fork", { run: run.id, at_step: step, patch }) });
  const title = step ? `Fork at ${step}` : "Fork this run";
  return opener(step ? "Fork from here…" : "Fork…", { title, body, verb: "Fork", work }, "primary");
}

export const onStep = (run, step) => [
  button("Retry", () => call("room_resume", { run, rerun: [step] }), {
    done: "The step starts again.",
    tone: "primary",
  }),
  button("Skip", () => call("room_resume", { run, skip: [step] }), { done: "The run goes on without it." }),
];

export function stepPanel(chart, step, route) {
  const node = chart.nodes.find(({ id }) => id === step.id);
  const [last, ...earlier] = step.attempts.toReversed();
  const { agent, request } = last?.details ?? {};
  const close = h(
    "a.button.plain",
    { href: href({ ...route, step: null }), "aria-label": "Close" },
    icon("close"),
  );
  const about = facts({
    State: [stateOf(step.state), step.reused && ", reused from the parent run"],
    Uses: h("code", step.uses),
    Agent: typeof agent === "string" && party(agent),
    Request: typeof request === "string" && link({ view: "conversations", thread: request }, request),
    Time: last && step.state !== "running" && duration(step.seconds),
    Tokens: step.tokens > 0 && number(step.tokens),
    Cost: node.cost > 0 && dollars(node.cost),
  });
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
    section(
      step.state === "skipped" ? "Why" : "Error",
      step.error && h("pre", { class: step.state !== "skipped" && "error" }, step.error),
    ),
    last && given(last),
    section("Output", step.state === "completed" && value(step.output)),
    last && outcome({ details: last.details }),
    section("Earlier attempts", earlier.length > 0 && earlier.map(past)),
  );
}

function given({ arguments: input, details }) {
  const turn = (role, content) => content && [h("h4", role), value(content)];
  const exchange = ({ model, system, messages, reply }) => [
    turn("system", system),
    messages?.map(({ role, content }) => turn(role, content)),
    turn(`reply from ${model}`, reply),
  ];
  return [
    section("Input", input != null && value(input)),
    section("Prompt", details.exchanges?.map(exchange)),
  ];
}

function outcome({ error, details }) {
  const { check, diff, exchanges, tokens, cost, agent, request, ...rest } = details;
  return [
    section("Error", error && h("pre.error", error)),
    section("Check", check && value(check)),
    section("Diff", typeof diff === "string" && diff && patch(diff)),
    section("Details", Object.keys(rest).length > 0 && value(rest)),
  ];
}
