// Who is there, what each is doing, and who waits on whom.

import { h } from "../dom.js";
import { clock, counted, deed, folder, number } from "../format.js";
import { state } from "../live.js";
import { agentLink, doing, presenceOf } from "../parts/activity.js";
import { graph } from "../parts/graph.js";
import {
  card,
  empty,
  heading,
  joined,
  link,
  matching,
  nothing,
  search,
  stateOf,
  table,
  tag,
  toneOf,
  when,
} from "../parts/layout.js";
import { href } from "../route.js";
import { call } from "../wire.js";

export const title = "Agents";

const EVENTS = 200;
const SHOWN_EVENTS = 15;
const ORDER = ["needs_you", "stuck", "waiting", "working", "active", "idle", "offline"];

const condition = (agent) => (agent.stuck ? "stuck" : agent.state);
const others = (agents) => agents.filter((agent) => agent.name !== state.needs.name);

export const load = () => Promise.all([call("who"), call("feed", { limit: EVENTS })]);

/** How many are in each state. */
export function census(agents, chosen) {
  const groups = Map.groupBy(others(agents), condition);
  const chip = (name) =>
    h(
      "a.chip",
      { href: href({ view: "agents", state: name !== chosen && name }), "aria-current": name === chosen },
      stateOf(name, `${number(groups.get(name).length)} ${name.replace("_", " ")}`),
    );
  return h(".census", ORDER.filter((name) => groups.has(name)).map(chip));
}

export function render([everyone, events], route) {
  const agents = others(everyone).sort((a, b) => ORDER.indexOf(condition(a)) - ORDER.indexOf(condition(b)));
  if (!agents.length) {
    const advice =
      "Run `tenfour setup`, then open your coding agent. To look around first: `tenfour demo --web`.";
    return [heading(title), empty("agents", "No agents yet", advice)];
  }
  const wordsOf = (each) => [
    each.name,
    condition(each),
    each.host,
    each.machine,
    each.branch,
    each.role,
    each.status,
  ];
  const inState = agents.filter((each) => !route.state || condition(each) === route.state);
  const shown = matching(inState, route, wordsOf);
  const everyState = route.state && link({ ...route, state: null }, "Every state");
  return [
    heading(title, counted(agents.length, "agent"), search("Filter agents", route)),
    h(
      ".stack",
      card({ title: "Who waits on whom" }, waits(everyone)),
      card(
        { title: "Everyone", tools: [census(everyone, route.state), everyState] },
        shown.length ? roster(shown) : nothing("No agent fits that filter."),
      ),
      card({ title: "Latest activity" }, activity(events)),
    ),
  ];
}

function roster(agents) {
  const two = (first, second) => (first || second) && [h("", first), h(".quiet.small", second)];
  return table(agents, (agent) => agent.id, {
    Agent: (agent) => two([agentLink(agent.name), marks(agent)], agent.role),
    State: (agent) =>
      two(presenceOf(agent), agent.waiting_on.length > 0 && ["on ", joined(agent.waiting_on)]),
    Doing: doing,
    Status: (agent) => agent.status,
    Host: (agent) => two(agent.host, agent.model),
    Machine: (agent) => agent.machine || h("span.quiet", "here"),
    Branch: (agent) => two(agent.branch && h("code", agent.branch), agent.folder && folder(agent.folder)),
    Unread: (agent) => agent.unread > 0 && number(agent.unread),
    Seen: (agent) => when(agent.last_seen),
  });
}

function activity(events) {
  const telling = events.filter(({ kind, agent }) => kind !== "receipt" && agent !== state.needs.name);
  const line = ({ seq, time, kind, agent, action, subject }) => {
    const target = { request: { view: "conversations", thread: subject }, run: { view: "run", id: subject } }[
      kind
    ];
    const text = deed({ kind, action });
    return h(
      "li",
      { key: seq },
      h("time", clock(time)),
      h("b", agent),
      " ",
      text,
      target && [" · ", link(target, `${kind} ${subject}`)],
    );
  };
  return telling.length
    ? h("ol.activity", telling.slice(-SHOWN_EVENTS).reverse().map(line))
    : nothing("Nothing lately.");
}

export const marks = ({ policy, unguarded }) => [
  policy !== "accept" && tag(`${policy}s mail`),
  unguarded && tag("unguarded", "warn"),
];

function waits(agents) {
  const pairs = agents.flatMap((agent) => agent.waiting_on.map((other) => [agent.name, other]));
  if (!pairs.length) return nothing("Nobody is waiting on anyone.");
  const byName = new Map(agents.map((agent) => [agent.name, agent]));
  const node = (name) => {
    const agent = byName.get(name);
    const note =
      name === state.needs.name
        ? "that is you"
        : agent
          ? condition(agent)
          : name.startsWith("#")
            ? "any member"
            : "away";
    const after = pairs.filter(([, other]) => other === name).map(([waiter]) => waiter);
    return {
      id: name,
      after,
      note,
      tone: name === state.needs.name ? "warn" : toneOf(note),
      href: href(agent ? { view: "agent", name } : { view: "conversations", with: name }),
    };
  };
  return graph(
    "Each arrow points at whom an agent waits on",
    ...knots(pairs).map((names) => names.map(node)),
  );
}

/** The groups of names that waits tie together, largest first. */
function knots(pairs) {
  let found = [];
  for (const pair of pairs) {
    const { tied = [], apart = [] } = Object.groupBy(found, (names) =>
      pair.some((name) => names.includes(name)) ? "tied" : "apart",
    );
    found = [...apart, [...new Set([...tied.flat(), ...pair])]];
  }
  return found.sort((a, b) => b.length - a.length);
}
