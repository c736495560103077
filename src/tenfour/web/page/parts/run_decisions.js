// What the user can decide about a run or a plan: retry, skip, resume with a larger budget, approve.

import { withClickGuard } from "../clicks.js";
import { h } from "../dom.js";
import { dollars, duration, number } from "../format.js";
import { go } from "../route.js";
import { call } from "../wire.js";
import { ask, button, field, toast } from "./actions.js";

/** @type {Record<string, {label: string, format: (amount: number) => string}>} */
const BUDGET_PARTS = {
  launches: { label: "Launches", format: number },
  tokens: { label: "Tokens", format: number },
  cost: { label: "Cost in dollars", format: dollars },
  time: { label: "Time in seconds", format: duration },
};

/**
 * Opens a dialog that had to be fetched first. An impatient second click must not land on its button.
 * @param {{title: string, body: unknown, verb: string, work: Function, done: string}} dialog
 */
const askAfterWait = (dialog) => withClickGuard(() => ask(dialog));

/**
 * Resumes a run. If its budget is spent, the user is first asked to raise that.
 * @param {string} run
 */
export async function resumeRun(run) {
  const { spent, spent_budget: exhausted, run: found } = await call("room_run", { run });
  const parts = Object.keys(exhausted);
  if (!parts.length) {
    await call("room_resume", { run });
    toast(found.state === "waiting" ? "Resumed. It still needs your Retry or Skip." : "The run goes on.");
    return;
  }
  const fields = parts.map((name) => {
    const { label, format } = BUDGET_PARTS[name];
    const value = Math.ceil(2 * spent[name]) || 1;
    const input = h("input", { name, value, type: "number", step: "any", min: 0, required: true });
    return field(`${label}: ${format(spent[name])} spent, of ${format(exhausted[name])}`, input);
  });
  askAfterWait({
    title: "Raise the budget",
    body: [h("p", "This run's budget is spent. To go on, give it a larger total."), fields],
    verb: "Raise and resume",
    work(/** @type {Record<string, string>} */ entered) {
      const raised = Object.fromEntries(parts.map((name) => [name, Number(entered[name])]));
      return call("room_resume", { run, raised });
    },
    done: "The run goes on.",
  });
}

/** @param {{run: {id: string}, step: string, attempts: number, error_code: string | null}} blocked */
export function onStep({ run, step, attempts, error_code: code }) {
  /** @param {string} action */
  const decide = (action) => () => call("room_decide", { run: run.id, step, action, attempts });
  return [
    code === "budget_spent"
      ? button("Raise the budget…", () => resumeRun(run.id), { tone: "primary" })
      : button("Retry", decide("retry"), { done: "It will be tried again.", tone: "primary" }),
    button("Skip", decide("skip"), { done: "The run goes on without it." }),
  ];
}

/** @param {{run: string, flow: string}} plan */
export function onPlan({ run, flow }) {
  async function review() {
    const { text, code } = await call("room_plan", { run });
    askAfterWait({
      title: `Approve ${flow}?`,
      body: h("pre.plan", { tabindex: 0, autofocus: true }, text),
      verb: "Approve and start",
      work: async () => go({ view: "run", id: await call("room_approve_plan", { run, code }) }),
      done: "The crew has started.",
    });
  }
  return [
    button("Review…", review, { tone: "primary" }),
    button("Dismiss", () => call("room_dismiss_plan", { run }), { done: "Dismissed. Its file is kept." }),
  ];
}
