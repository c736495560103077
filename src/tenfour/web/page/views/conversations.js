// Channels, pairs of agents and threads, a page at a time.

import { h } from "../dom.js";
import { clock, deed } from "../format.js";
import { state } from "../live.js";
import { composer } from "../parts/composer.js";
import { isMine, onHeld, onRequest, reassign } from "../parts/decisions.js";
import { icon } from "../parts/icons.js";
import { empty, heading, link, search, when } from "../parts/layout.js";
import { letter, SYSTEM } from "../parts/letter.js";
import { go, href } from "../route.js";
import { call } from "../wire.js";

export const title = "Conversations";
export const short = "Talk";

const VIEW = { view: "conversations" };
const OPEN = ["queued", "accepted", "in_progress"];

const partiesOf = (route) => route.with?.split(",") ?? [];

export async function load(route) {
  const wanted = route.thread
    ? { thread: route.thread }
    : { parties: partiesOf(route), search: route.q, requests: Boolean(route.requests) };
  const [recent, agents, page] = await Promise.all([
    call("room_conversations"),
    call("who"),
    call("room_messages", { ...wanted, before: Number(route.before) || null }),
  ]);
  // What is put before the person's eyes is delivered.
  const ids = page.letters.filter((each) => each.unread && !each.is_cut).map((each) => each.message.id);
  if (ids.length && !document.hidden) await call("confirm", { ids });
  return { recent, agents, page };
}

export function render({ recent, agents, page }, route) {
  const groups = places(recent);
  const channels = recent.map(({ parties }) => parties[0]).filter((name) => name.startsWith("#"));
  const names = [
    ...agents.map((agent) => agent.name).filter((name) => name !== state.needs.name),
    ...channels,
  ];
  const place = href({ ...VIEW, with: route.with, thread: route.thread });
  const back = h(
    "a.button.plain",
    { href: href({ ...route, thread: null, before: null }), "aria-label": "Back" },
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
        { key: href(route), role: "log" },
        page.letters.length ? h("", letters(page, route)) : vacant(route),
      ),
      composer(place, { ...addressee(page, route), names }),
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
  const onchange = ({ target }) => go({ ...VIEW, ...entries[target.selectedIndex - 1].route });
  const options = entries.map(({ label }) => h("option", label));
  const props = { key: href(route), "aria-label": "Go to a conversation", onchange };
  return h("select.picker", props, h("option", { disabled: true, selected: true }, "Go to…"), options);
}

function letters({ letters: found, has_earlier, moves }, route) {
  const pager = (key, before, text) => h("p.nothing", { key }, link({ ...route, before }, text));
  const draw = (each) => [
    letter(each, actions(each, route), { detailed: Boolean(route.thread) }),
    each.task && moves.length > 0 && each.message.id === moves[0].subject && history(moves),
  ];
  return [
    has_earlier && pager("earlier", found[0].seq, "Earlier messages"),
    found.map(draw),
    route.before && pager("latest", null, "Back to the latest"),
  ];
}

function actions(item, route) {
  if (item.held_for) return onHeld(item);
  if (isMine(item)) return onRequest(item);
  return (route.thread || route.requests) && OPEN.includes(item.task?.state) && reassign(item.message);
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
function addressee({ letters: found }, route) {
  // By a thread's first message, so that the addressee never changes while the person types.
  const first = route.thread && found.find(({ message }) => message.from !== SYSTEM)?.message;
  if (first) return { to: first.to === state.needs.name ? first.from : first.to, replyTo: first.id };
  const others = partiesOf(route).filter((name) => name !== state.needs.name);
  return { to: others.length === 1 ? others[0] : "" };
}
