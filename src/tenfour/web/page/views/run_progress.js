// The parts of a run's page that say how far it has come: tasks under way, failed steps, and the branch.

import { h } from "../dom.js";
import { clock, folder } from "../format.js";
import { occasional } from "../live.js";
import { activityList, agentLink, doing, interrupt, presenceOf } from "../parts/activity.js";
import { card, link, some, stateOf } from "../parts/layout.js";
import { onStep } from "../parts/run_decisions.js";
import { summary } from "../parts/timeline.js";
import { clipped, patch, section } from "../parts/values.js";
import { call } from "../wire.js";

const DIFF_SECONDS = 3;
const MOST_LISTED = 10;

/** @type {Record<string, string | undefined>} What happens in each state of a task that is under way. */
const STAGES = {
  running: "Its worker is on it.",
  reworking: "It was sent back to its worker.",
  claimed: "Its worker has answered, and that is being checked or reviewed.",
  checked: "Its check has passed. Next are its review, if it has one, and its merge.",
  approved: "It is approved, and is being merged.",
};

/** @typedef {{id: string, uses: string, state: string, within: string, error: string | null}} Node */

/** @type {Map<string, () => any>} What fetches each task's diff. */
const diffs = new Map();

/** @param {{uses: string, state: string}} step */
export const isUnderWay = ({ uses, state }) => uses === "goal" && state in STAGES;

/**
 * @param {string} run
 * @param {any} step
 */
export async function loadTask(run, step) {
  const task = await call("room_task", { run, step: step.id });
  const since = Date.parse(step.attempts.at(-1).time) / 1000;
  // A task may name a channel, a capability, or a worker that has not been launched yet.
  /** @param {string | null} agent */
  const pageOf = (agent) => agent && call("room_agent", { agent, since }).catch(() => null);
  const [worker, reviewer] = await Promise.all([pageOf(task.agent), pageOf(task.reviewer)]);
  return { ...task, worker, reviewer };
}

/** @param {{command: string | string[], code: number, output: string}} check */
export const checkResult = ({ command, code, output }) => [
  h(
    "h4",
    stateOf(code === 0 ? "passed" : "failed"),
    " · ",
    h("code", [command].flat().join(" ")),
    code > 0 && ` · status ${code}`,
  ),
  output.trim() && clipped(output.trimEnd()),
];

/** @param {{command: string, output: string}} running */
const runningCommand = ({ command, output }) => [h("h4", h("code", command)), output && clipped(output)];

/** @param {{agent: any, activity: any[]}} page */
function assignee({ agent, activity }) {
  const tools = h(".tools", !["idle", "offline"].includes(agent.state) && interrupt(agent));
  return h(
    ".assignee",
    { key: agent.id },
    h("header", h("span", agentLink(agent.name), " · ", presenceOf(agent)), tools),
    h("p", doing(agent)),
    activityList(activity, agent.name),
  );
}

/**
 * @param {string} run
 * @param {string} step
 */
function diffSoFar(run, step) {
  const key = `${run} ${step}`;
  const fetchDiff = diffs.get(key) ?? occasional("room_task_diff", DIFF_SECONDS, { run, step });
  diffs.set(key, fetchDiff);
  const { value, error, time } = fetchDiff();
  if (!value) return h("p.quiet", error?.message ?? (time ? "No file has changed yet." : "Looking…"));
  return [h("h4", `as of ${clock(time)}`), patch(value)];
}

/**
 * @param {string} run
 * @param {any} step
 * @param {any} task The result of `loadTask`.
 */
export function taskProgress(run, step, { worker, reviewer, answer, checks, running, feedback }) {
  const hasFiles = step.attempts.at(-1).arguments?.files?.length > 0;
  return [
    h("p.part.quiet", STAGES[step.state]),
    section("Running now", running && runningCommand(running)),
    section("Reviewer", reviewer && assignee(reviewer)),
    section("Worker", worker && assignee(worker)),
    section("Its answer", answer && clipped(answer)),
    section("Checks", checks.length > 0 && checks.map(checkResult)),
    section("Why it was last sent back", feedback && clipped(feedback)),
    section("Diff so far", hasFiles && diffSoFar(run, step.id)),
  ];
}

/**
 * @param {Node[]} nodes
 * @param {object} route
 */
export function tasksUnderWay(nodes, route) {
  const [shown, rest] = some(nodes.filter(isUnderWay), MOST_LISTED);
  /** @param {Node} node */
  const row = (node) =>
    h("li", { key: node.id }, link({ ...route, step: node.id }, node.id), " ", summary(node));
  return shown.length > 0 && [h("ul", shown.map(row)), rest];
}

/**
 * Lists the steps that failed themselves, rather than through one of their parts, and those to decide on.
 * @param {{nodes: Node[], undecided: any[] | null}} chart
 * @param {object} route
 */
export function failedSteps({ nodes, undecided }, route) {
  const blocked = new Map(undecided?.map((each) => [each.step, each]));
  const failed = nodes.filter(({ id, state }) => state === "failed" || blocked.has(id));
  const outer = new Set(failed.map(({ within }) => within));
  const causes = failed.filter(({ id }) => !outer.has(id));
  const [shown, rest] = some(causes, MOST_LISTED);
  /** @param {Node} node */
  const row = ({ id, error }) =>
    h(
      ".failure",
      { key: `${id} ${blocked.get(id)?.attempts}` },
      h("span.name", link({ ...route, step: id }, id)),
      h("p", { dir: "auto" }, error ?? blocked.get(id).error),
      h(".tools", blocked.has(id) && onStep(blocked.get(id))),
    );
  return (
    causes.length > 0 &&
    card({ title: "Failed steps", count: causes.length, tools: null }, shown.map(row), rest)
  );
}

/** @param {{branch: string | null, folder: string}} chart */
export function branchCard({ branch, folder: place }) {
  if (!branch) return null;
  return card(
    { title: "Accepted work", count: 0, tools: null },
    h(
      ".merge",
      h("p", "It is on the branch ", h("code", branch), `. To take it, run this in ${folder(place)}:`),
      h("pre", { tabindex: 0 }, `git merge ${branch}`),
    ),
  );
}
