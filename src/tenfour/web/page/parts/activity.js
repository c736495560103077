// What an agent is doing, and the button that interrupts it. All of the text may come from a model.

import { h } from "../dom.js";
import { clock, duration } from "../format.js";
import { href } from "../route.js";
import { call } from "../wire.js";
import { field, opener, toast } from "./actions.js";
import { nothing, stateOf, tag } from "./layout.js";

/**
 * @typedef {object} Agent The fields of Tenfour's record that are used here.
 * @property {string} id
 * @property {string} name
 * @property {string} state
 * @property {boolean} stuck
 * @property {boolean} suspended
 * @property {string} activity
 * @property {string | null} activity_since
 *
 * @typedef {{seq: number, time: string, agent: string, kind: string, text: string}} Entry
 */

/** @type {Record<string, string | undefined>} */
const KIND_TONES = { prompt: "good", tool: "busy", needs_you: "warn", interrupt: "bad" };

/** @param {string} name */
export const agentLink = (name) => h("a.name", { href: href({ view: "agent", name }) }, name);

/** @param {Agent} agent */
export const presenceOf = ({ state, stuck, suspended }) => [
  stateOf(state),
  stuck && tag("stuck", "bad"),
  suspended && tag("suspended", "warn"),
];

/** @param {Agent} agent */
export function doing({ activity, activity_since: since }) {
  if (!since) return null;
  const seconds = Math.max(Date.now() - Date.parse(since), 0) / 1000;
  return h("span.doing", h("span", { dir: "auto" }, activity), h("time", duration(seconds)));
}

/**
 * Lists activity, newest first.
 * @param {Entry[]} entries
 * @param {string} owner The agent whose list it is. Any other, such as a subagent, is named.
 */
export function activityList(entries, owner) {
  /** @param {Entry} entry */
  const line = ({ seq, time, agent, kind, text }) =>
    h(
      "li",
      { key: seq },
      h("time", clock(time)),
      h("span", tag(kind.replace("_", " "), KIND_TONES[kind])),
      h("p", { dir: "auto", class: kind === "tool" && "mono" }, agent !== owner && h("b", agent, ": "), text),
    );
  if (!entries.length) return nothing("Nothing yet. Its prompts, tool calls and replies appear here.");
  return h("ol.entries", entries.toReversed().map(line));
}

/** @param {Pick<Agent, "id" | "name">} agent */
export function interrupt({ id, name }) {
  const words = h("textarea", { name: "text", rows: 3, dir: "auto" });
  return opener("Interrupt…", {
    title: `Interrupt ${name}?`,
    body: [
      h("p", "Its turn ends, or else its next tool call is denied. What it has done so far stays."),
      field("Tell it why (optional)", words),
    ],
    verb: "Interrupt",
    tone: "danger",
    work: async (/** @type {{text: string}} */ { text }) =>
      toast(await call("room_interrupt", { id, text: text.trim() || null }), "warn"),
  });
}
