// All that waits for the person, each with its action.

import { h } from "../dom.js";
import { counted, file, folder, number } from "../format.js";
import { state } from "../live.js";
import { notificationSwitch } from "../notifications.js";
import { button, perform } from "../parts/actions.js";
import { agentLink, interrupt } from "../parts/activity.js";
import {
  breakReservation,
  onHeld,
  onRequest,
  reassign,
  resumeWakes,
  revoke,
  stopRun,
} from "../parts/decisions.js";
import { card, empty, heading, joined, link, party, prose, when } from "../parts/layout.js";
import { avatar, letter, SYSTEM, threadOf } from "../parts/letter.js";
import { onPlan, onStep } from "../parts/run_decisions.js";
import { href } from "../route.js";
import { call } from "../wire.js";
import { census } from "./agents.js";

export const title = "Needs you";

export const load = () => call("who");

export function countNeeds({ mail, blocked, pairing, plans, sessions }) {
  const piles = [mail.held, mail.approvals, mail.unread].map((pile) => pile.count);
  const lists = [sessions, plans, mail.stuck, mail.stopped_loops, blocked, pairing].map((list) => list.length);
  return [...piles, ...lists].reduce((sum, count) => sum + count);
}

export function render(agents) {
  const { mail, blocked, pairing, plans, sessions } = state.needs;
  const count = countNeeds(state.needs);
  return [
    heading(title, count ? `${counted(count, "thing")} waiting` : "All clear", census(agents), notificationSwitch()),
    h(
      ".stack",
      list("Waiting in their terminals", sessions, waitingSession),
      pile("Approvals and questions", mail.approvals, onRequest),
      list("Plans to approve", plans, proposedPlan),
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
    ? "Sessions at a prompt, approvals, plans, held mail, pairing codes, blocked tasks, stuck agents and stopped loops will appear here."
    : "No agent is here yet. Run `tenfour setup`, then open your coding agent as you always do.";
  return empty("check", "Nothing needs you", advice);
}

const list = (title, items, draw) =>
  items.length > 0 && card({ title, count: items.length }, items.map(draw));

function pile(title, { count, shown }, actions, tools) {
  const rest = count - shown.length;
  const letters = shown.map((each) => letter(each, actions(each)));
  const more = link({ view: "needs", most: 2 * shown.length }, "Show more");
  return (
    count > 0 &&
    card({ title, count, tools }, letters, rest > 0 && h("p.nothing", `${number(rest)} ${rest === 1 ? "is" : "are"} not shown. `, more))
  );
}

const markRead = (label, letters) =>
  button(label, () => call("confirm", { ids: letters.map(({ message }) => message.id) }));

/** The key makes it a new button whenever there is new mail, so that it takes no click meant for the old. */
const markAll = ({ shown }) => h("span", { key: shown.at(-1).seq }, markRead("Mark these read", shown));

const inbox = (title, mail) => pile(title, mail, onUnread, mail.count > 1 && markAll(mail));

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

function waitingSession(agent) {
  const head = [
    agentLink(agent.name),
    h("span.quiet", `waits in ${agent.host}, in ${folder(agent.folder)}, `, when(agent.activity_since)),
  ];
  const body = [
    h("p.body", { dir: "auto" }, agent.activity),
    h("p.quiet.small", "Answer it in its own window."),
  ];
  return item(agent.id, agent.name, head, body, interrupt(agent));
}

function proposedPlan(plan) {
  const head = [
    h("span.name", link({ view: "run", id: plan.run }, plan.flow)),
    h("span.quiet", `for ${folder(plan.folder)}, `, when(plan.time)),
  ];
  return item(plan.run, plan.flow, head, h("p.body", h("code", folder(plan.file))), onPlan(plan));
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
    requests.map(({ message, task }) =>
      holding(
        message.id,
        [h("a", { href: threadOf(message) }, `Request from ${message.from}`), ": ", message.body],
        reassign({ message, task }),
      ),
    ),
    reservations.map((lease) =>
      holding(lease.path, ["Reservation of ", h("code", file(lease))], breakReservation(lease)),
    ),
  ];
  const head = [
    agentLink(agent.name),
    h("span.quiet", "holds work and has gone silent. Last seen ", when(agent.last_seen)),
  ];
  return item(agent.id, agent.name, head, h("ul.holdings", held));
}

function stoppedLoop(pair) {
  const talk = h(
    "a",
    { href: href({ view: "conversations", with: pair.join(",") }), "data-opens": true },
    "Read what they said",
  );
  const body = h("p.body", "They kept waking each other, so their mail now waits. ", talk);
  return item(pair.join(), pair[0], joined(pair.map(party), h("span.quiet", "and")), body, resumeWakes());
}

function blockedTask(blocked) {
  const { run, step, attempts, error } = blocked;
  const head = [
    h("span.name", link({ view: "run", id: run.id, step }, step)),
    h("span.quiet", `in ${run.flow}, `, when(run.time)),
  ];
  return item(`${run.id} ${step} ${attempts}`, step, head, h("p.body", error), [
    onStep(blocked),
    stopRun(run.id, "Give up…"),
  ]);
}
