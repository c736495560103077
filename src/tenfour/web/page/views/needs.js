// All that waits for the person, each with its action.

import { h } from "../dom.js";
import { counted, file, number } from "../format.js";
import { state } from "../live.js";
import { button, perform } from "../parts/actions.js";
import {
  breakReservation,
  onHeld,
  onRequest,
  onStep,
  reassign,
  resumeWakes,
  revoke,
  stopRun,
} from "../parts/decisions.js";
import { card, empty, heading, joined, link, nothing, party, prose, when } from "../parts/layout.js";
import { avatar, letter, SYSTEM, threadOf } from "../parts/letter.js";
import { call } from "../wire.js";
import { census } from "./agents.js";

export const title = "Needs you";

export const load = () => call("who");

export function countNeeds({ mail, blocked, pairing }) {
  const piles = [mail.held, mail.approvals, mail.unread].map((pile) => pile.count);
  const lists = [mail.stuck, mail.stopped_loops, blocked, pairing].map((list) => list.length);
  return [...piles, ...lists].reduce((sum, count) => sum + count);
}

export function render(agents) {
  const { mail, blocked, pairing } = state.needs;
  const count = countNeeds(state.needs);
  return [
    heading(title, count ? `${counted(count, "thing")} waiting` : "All clear", census(agents)),
    h(
      ".stack",
      pile("Approvals and questions", mail.approvals, onRequest),
      pile("Held mail", mail.held, onHeld),
      list("Machines that ask to join", pairing, newcomer),
      list("Blocked tasks", blocked, blockedTask),
      list("Stuck agents", mail.stuck, stuckAgent),
      list("Stopped loops", mail.stopped_loops, stoppedLoop),
      inbox("Mail for you", mail.unread),
      !count && calm(agents.some((agent) => agent.name !== state.needs.name)),
      inbox("Notices", mail.notices),
    ),
  ];
}

function calm(hasAgents) {
  const advice = hasAgents
    ? "Approvals, held mail, pairing codes, blocked tasks, stuck agents and stopped loops will appear here."
    : "No agent is here yet. Run `tenfour setup`, then open Hermes, Claude Code, Codex or pi as you always do.";
  return empty("check", "Nothing needs you", advice);
}

const list = (title, items, draw) =>
  items.length > 0 && card({ title, count: items.length }, items.map(draw));

function pile(title, { count, latest }, actions, tools) {
  const rest = count - latest.length;
  const letters = latest.map((each) => letter(each, actions(each)));
  return (
    count > 0 &&
    card(
      { title, count, tools },
      letters,
      rest > 0 && nothing(`${number(rest)} older ones will follow these.`),
    )
  );
}

const markRead = (label, letters) =>
  button(label, () => call("confirm", { ids: letters.map(({ message }) => message.id) }));

const inbox = (title, mail) =>
  pile(title, mail, onUnread, mail.count > 1 && markRead("Mark these read", mail.latest));

const onUnread = (item) => [
  item.message.from !== SYSTEM && h("a.button", { href: threadOf(item.message) }, "Reply"),
  markRead("Mark read", [item]),
];

function item(key, name, head, body, actions) {
  const content = h(".content", h("header", head), body);
  return h(
    "article.letter",
    { key, tabindex: -1, "data-row": true },
    avatar(name),
    content,
    h(".tools", actions),
  );
}

function newcomer({ machine, channel }) {
  const onsubmit = (event) => {
    event.preventDefault();
    const code = event.target.elements.code.value;
    perform(event.target, () => call("pairing_approve", { code }), { done: "Approved." });
  };
  const code = h("input.code.mono", {
    name: "code",
    required: true,
    placeholder: "Code",
    "aria-label": "Code",
    autocomplete: "off",
  });
  return item(
    `${machine} ${channel}`,
    machine,
    [h("span.name", machine), h("span.quiet", "asks to join"), party(channel)],
    h("p.body", prose("If you expect it, enter the code that `tenfour status` shows on that machine.")),
    [
      h("form.tools", { onsubmit }, code, h("button.primary", "Approve")),
      revoke(machine, channel, "Turn away…"),
    ],
  );
}

function stuckAgent({ agent, requests, reservations }) {
  const holding = (key, what, action) => h("li", { key }, h("span", what), action);
  const held = [
    requests.map(({ message }) =>
      holding(
        message.id,
        [h("a", { href: threadOf(message) }, `Request from ${message.from}`), ": ", message.body],
        reassign(message),
      ),
    ),
    reservations.map((lease) =>
      holding(lease.path, ["Reservation of ", h("code", file(lease))], breakReservation(lease)),
    ),
  ];
  const head = [
    party(agent.name),
    h("span.quiet", "holds work and has gone silent. Last seen ", when(agent.last_seen)),
  ];
  return item(agent.id, agent.name, head, h("ul.holdings", held));
}

function stoppedLoop(pair) {
  const talk = link({ view: "conversations", with: pair.join(",") }, "Read what they said");
  const body = h("p.body", "They kept waking each other, so their mail now waits. ", talk);
  return item(pair.join(), pair[0], joined(pair.map(party), h("span.quiet", "and")), body, resumeWakes());
}

function blockedTask({ run, step, error }) {
  const head = [
    h("span.name", link({ view: "run", id: run.id, step }, step)),
    h("span.quiet", `in ${run.flow}, `, when(run.time)),
  ];
  return item(`${run.id} ${step}`, step, head, h("p.body", error), [
    onStep(run.id, step),
    stopRun(run.id, "Give up…"),
  ]);
}
