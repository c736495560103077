// One agent: what it is doing, what it has done, and its files.

import { h } from "../dom.js";
import { file, folder } from "../format.js";
import { activityList, doing, interrupt, presenceOf } from "../parts/activity.js";
import { breakReservation } from "../parts/decisions.js";
import { card, heading, joined, nothing, table, when } from "../parts/layout.js";
import { amend, current, href } from "../route.js";
import { call } from "../wire.js";
import { marks } from "./agents.js";

export const title = "Agent";

/**
 * @typedef {{path: string, checkout: string, time: string}} Edit
 * @typedef {{path: string, checkout: string, reason: string}} Reservation
 */

/**
 * The page stays with its agent when that is renamed.
 * @param {{name?: string}} route
 * @param {any} [earlier]
 */
export async function load({ name = "" }, earlier) {
  const page = await call("room_agent", { agent: earlier?.name === name ? earlier.agent.id : name });
  if (page.agent.name !== name && href(current()) === href({ view: "agent", name })) {
    amend({ name: page.agent.name });
  }
  return { ...page, name };
}

/** @param {Reservation[]} reservations */
function reserved(reservations) {
  return table(reservations, (/** @type {Reservation} */ each) => each.path, {
    Path: (/** @type {Reservation} */ each) => [h("code", file(each)), h(".quiet.small", each.reason)],
    "": breakReservation,
  });
}

/** @param {Edit[]} edits */
function edited(edits) {
  return table(edits, (/** @type {Edit} */ edit) => edit.path, {
    File: (/** @type {Edit} */ edit) => h("code", file(edit)),
    When: (/** @type {Edit} */ edit) => when(edit.time),
  });
}

/** @param {{agent: any, activity: any[], reservations: Reservation[], edits: Edit[]}} page */
export function render({ agent, activity, reservations, edits }) {
  const about = [
    agent.host,
    agent.model,
    agent.machine,
    agent.folder && folder(agent.folder),
    agent.branch && h("code", agent.branch),
    agent.role,
    agent.status,
    agent.waiting_on.length > 0 && `waits on ${agent.waiting_on.join(", ")}`,
  ];
  const mail = h("a.button", { href: href({ view: "conversations", with: agent.name }) }, "Messages");
  const now = doing(agent);
  return [
    heading(
      [agent.name, presenceOf(agent), marks(agent)],
      joined(about, " · "),
      mail,
      agent.state !== "offline" && interrupt(agent),
    ),
    h(
      ".stack",
      h(
        ".split.wide",
        card(
          { title: "Activity", count: 0, tools: null },
          now && h("p.now", { class: agent.state === "needs_you" ? "warn" : "busy" }, now),
          agent.machine
            ? nothing("An agent's activity stays on its own machine.")
            : activityList(activity, agent.name),
        ),
        h(
          ".column",
          card(
            { title: "Reserved", count: reservations.length, tools: null },
            reservations.length ? reserved(reservations) : nothing("It has reserved nothing."),
          ),
          card(
            { title: "Edited", count: edits.length, tools: null },
            edits.length ? edited(edits) : nothing("It has changed no file."),
          ),
        ),
      ),
    ),
  ];
}
