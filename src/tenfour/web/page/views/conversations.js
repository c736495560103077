// Channels, pairs of agents and threads, a page at a time.

import { h } from "../dom.js";
import { clock, deed } from "../format.js";
import { state } from "../live.js";
import { composer } from "../parts/composer.js";
import { onHeld, onRequest, reassign } from "../parts/decisions.js";
import { icon } from "../parts/icons.js";
import { empty, heading, link, search, when } from "../parts/layout.js";
import { isWhole, letter, loadWhole, SYSTEM } from "../parts/letter.js";
import { isFollowing, revealChosen } from "../parts/reading.js";
import { amend, current, href } from "../route.js";
import { call } from "../wire.js";

export const title = "Conversations";
export const short = "Talk";

const VIEW = { view: "conversations" };
const OPEN = ["queued", "accepted", "in_progress"];

const partiesOf = (route) => route.with?.split(",") ?? [];

/** Names the list of messages that a route shows. */
const listOf = (route) => href({ ...route, reply: null });

async function loadPage(route, earlier) {
  const isSame = earlier?.list === listOf(route);
  const wanted = {
    ...(route.thread
      ? { thread: route.thread, reply: route.reply }
      : { parties: partiesOf(route), search: route.q, requests: Boolean(route.requests) }),
    before: Number(route.before) || null,
    at: isSame ? null : route.at,
  };
  // New messages must not push out the ones that are being read.
  if (isSame && !route.before && (earlier.page.has_later || !isFollowing()))
    wanted.since = earlier.page.letters[0]?.seq;
  if (!isSame || route.thread) return call("room_messages", wanted);
  // An agent's id outlasts a change of its name, but not a merge into another.
  const parties = earlier.page.parties.map(({ id }) => id);
  return call("room_messages", { ...wanted, parties }).catch(() => call("room_messages", wanted));
}

export async function load(route, earlier) {
  const [recent, agents, page] = await Promise.all([
    call("room_conversations"),
    call("who"),
    loadPage(route, earlier),
  ]);
  const hit = route.q && page.letters.find((each) => each.message.id === route.at && !isWhole(each));
  if (hit) await loadWhole(hit.message);
  // What is put before the person's eyes is delivered.
  const ids = page.letters.filter((each) => each.unread && isWhole(each)).map((each) => each.message.id);
  if (ids.length && !document.hidden) await call("confirm", { ids });
  // The address keeps the message that is replied to, so that the addressee never changes by itself.
  const settled = route.thread
    ? { reply: page.reply_to.message.id }
    : { with: page.parties.map(({ name }) => name).join(",") };
  if (href(current()) === href(route) && href({ ...route, ...settled }) !== href(route)) amend(settled);
  return { recent, agents, page, list: listOf(route) };
}

export function render({ recent, agents, page }, route) {
  const groups = places(recent);
  const channels = recent.map(({ parties }) => parties[0]).filter((name) => name.startsWith("#"));
  const names = [
    ...agents.map((agent) => agent.name).filter((name) => name !== state.needs.name),
    ...channels,
  ];
  const place = page.reply_to?.message.id ?? `with ${page.parties.map(({ id }) => id).sort()}`;
  const target = addressee(page, route);
  const open = page.letters.find((each) => each.is_answerable && each.message.from === target.to);
  const back = h(
    "a.button.plain",
    { href: href({ ...route, thread: null, before: null, at: null, reply: null }), "aria-label": "Back" },
    icon("back"),
  );
  const name = partiesOf(route).join(" and ") || (route.requests ? "Requests" : "All messages");
  return h(
    ".talk",
    index(groups, route),
    h(
      ".pane",
      route.thread
        ? heading([back, "Thread"])
        : heading(name, null, picker(groups, route), search("Search messages", route)),
      h(
        ".letters",
        { key: listOf(route), role: "log", created: revealChosen },
        page.letters.length ? h("", letters(page, route)) : vacant(route),
      ),
      composer(place, { ...target, openQuestion: !target.isQuestion && open?.message, names }),
    ),
  );
}

function places(recent) {
  const entries = recent.map(({ parties, time }) => ({
    label: parties.join(", "),
    time,
    route: { with: parties.join(",") },
  }));
  return {
    Everything: [
      { label: "All messages", route: {} },
      { label: "Requests", route: { requests: "1" } },
    ],
    Channels: entries.filter(({ label }) => label.startsWith("#")),
    Direct: entries.filter(({ label }) => !label.startsWith("#")),
  };
}

const isAt = (entry, route) => entry.route.with === route.with && entry.route.requests === route.requests;

function index(groups, route) {
  const row = (entry) => {
    const props = {
      key: entry.label,
      href: href({ ...VIEW, ...entry.route }),
      "aria-current": isAt(entry, route),
    };
    return h("a", props, h("span", entry.label), when(entry.time));
  };
  const group = ([name, entries]) => entries.length > 0 && [h("h2", { key: name }, name), entries.map(row)];
  return h("nav.index", { "aria-label": "Conversations" }, Object.entries(groups).map(group));
}

/** The index, where there is no room for it. */
function picker(groups, route) {
  const entries = Object.values(groups).flat();
  const onchange = ({ target }) => (location.hash = target.value);
  const chosen = entries.find((entry) => isAt(entry, route));
  // An option is made anew when it becomes the chosen one. The menu itself stays, and so keeps the focus.
  const option = (label, value, selected) =>
    h("option", { key: `${label} ${selected}`, value, selected, disabled: !value }, label);
  return h(
    "select.picker",
    { "aria-label": "Go to a conversation", onchange },
    option("Go to…", "", !chosen),
    entries.map((entry) => option(entry.label, href({ ...VIEW, ...entry.route }), entry === chosen)),
  );
}

function letters({ letters: found, has_earlier, has_later, moves }, route) {
  const pager = (key, before, text, at) => h("p.nothing", { key }, link({ ...route, before, at }, text));
  const draw = (each) => [
    letter(each, actions(each, route), { detailed: Boolean(route.thread) }),
    each.task && moves.length > 0 && each.message.id === moves[0].subject && history(moves),
  ];
  return [
    has_earlier && pager("earlier", found[0].seq, "Earlier messages"),
    found.map(draw),
    has_later && pager("later", null, "Later messages", found.at(-1).message.id),
    has_later && pager("latest", null, "Back to the latest"),
  ];
}

function actions(item, route) {
  if (item.held_for) return onHeld(item);
  if (item.is_answerable) return onRequest(item);
  return (route.thread || route.requests) && OPEN.includes(item.task?.state) && reassign(item);
}

function history(moves) {
  const move = (event) => h("li", h("time", clock(event.time)), h("b", event.agent), " ", deed(event));
  return h("ol.history", { "aria-label": "History of the request" }, moves.map(move));
}

function vacant(route) {
  if (route.before)
    return empty(
      "conversations",
      "That was the beginning",
      "",
      link({ ...route, before: null }, "Back to the latest"),
    );
  if (route.q)
    return empty(
      "search",
      "Nothing found",
      "No message here holds that text. Try fewer words, or All messages.",
    );
  if (route.requests)
    return empty(
      "conversations",
      "No requests yet",
      "A request expects an answer. Write one below, and choose Ask.",
    );
  return empty(
    "conversations",
    "No messages yet",
    "Write the first one below, or tell one agent to message another.",
  );
}

/** Whom the person most likely means. Between two others, they must say. */
function addressee({ reply_to: replied }, route) {
  if (replied) {
    const { from, to, schema } = replied.message;
    const isDirect = !to.startsWith("#");
    return {
      to: !isDirect || from === state.needs.name ? to : from === SYSTEM ? "" : from,
      replyTo: replied.message,
      isQuestion: replied.is_answerable && isDirect && !schema,
    };
  }
  const others = partiesOf(route).filter((name) => name !== state.needs.name);
  return { to: others.length === 1 ? others[0] : "" };
}
