// Whether Tenfour itself is well, and the switch that stops all waking.

import { h } from "../dom.js";
import { bytes, duration, folder, number } from "../format.js";
import { occasional, redraw } from "../live.js";
import { button } from "../parts/actions.js";
import { allow, revoke } from "../parts/decisions.js";
import { card, heading, nothing, party, prose, stateOf, table, when } from "../parts/layout.js";
import { call } from "../wire.js";

export const title = "Health";

const doctor = occasional("room_doctor", 600); // It reads the whole store, and starts each host's helper.

export async function load() {
  const status = await call("status");
  return { status, machines: status.links.length ? await call("pairing_list") : [] };
}

export function render({ status, machines }) {
  const pause = button("Pause all wakes", () => call("pause"));
  return [
    heading(title, ["The store is in ", h("code", folder(status.home))], !status.paused && pause),
    h(".stack", figures(status), checks(), links(status), trust(machines), counts(status)),
  ];
}

const sum = (counts) => Object.values(counts).reduce((total, count) => total + count, 0);

const delay = (ms) => (ms === undefined ? "–" : ms < 10 ? `${ms} ms` : duration(ms / 1000));

function figures({ counts, latency_ms: latency }) {
  const shown = {
    Messages: number(sum(counts.messages)),
    "Median delivery": delay(latency.median),
    "95th percentile": delay(latency.p95),
    Slowest: delay(latency.max),
    "On disk": bytes(counts.store.bytes),
  };
  return h(
    "dl.figures",
    Object.entries(shown).map(([name, text]) => h(".card", h("dt", name), h("dd", text))),
  );
}

function checks() {
  const { value, error, isBusy } = doctor();
  const again = h(
    "button",
    { "aria-busy": isBusy, onclick: () => redraw(doctor({ now: true })) },
    "Check again",
  );
  const rows =
    value &&
    table(value, (check) => check.name + check.detail, {
      Check: (check) => h("b", check.name),
      Result: (check) => stateOf(!check.ok ? "failed" : check.warning ? "warning" : "ok"),
      Detail: (check) => prose(check.detail.split(" ").map(folder).join(" ")),
    });
  return card({ title: "Doctor", tools: again }, rows ?? nothing(error?.message ?? "Checking…"));
}

function links({ links: linked }) {
  const advice =
    "No machine is linked. To link one: `tenfour create ops --secret S` here, and `tenfour join ops --secret S` there.";
  const rows = linked.flatMap(({ channel, note, peers }) =>
    (peers.length ? peers : [{}]).map((peer, index) => ({ ...peer, channel, note: index === 0 && note })),
  );
  const columns = {
    Channel: (row) => party(row.channel),
    Machine: (row) => row.machine ?? h("span.quiet", "nobody yet"),
    Path: (row) => row.path && stateOf(row.path),
    "Round trip": (row) => row.rtt_ms != null && delay(row.rtt_ms),
    Backlog: (row) => row.machine && number(row.backlog),
    "Last heard": (row) => when(row.last_heard),
    Detail: (row) => row.note && prose(row.note),
  };
  return card(
    { title: "Links" },
    rows.length ? table(rows, (row) => row.channel + row.machine, columns) : nothing(advice),
  );
}

function trust(machines) {
  const others = machines.filter((machine) => !machine.this);
  const columns = {
    Machine: (machine) => h("b", { title: machine.key }, machine.label),
    In: (machine) => machine.channels.join(", "),
    "Revoked from": (machine) => machine.revoked.join(", "),
    "Its mail": (machine) =>
      machine.allowed ? "reaches every agent" : "is held for agents that nobody watches",
    "": ({ label, allowed, channels }) =>
      h(".tools", !allowed && allow(label), (allowed || channels.length > 0) && revoke(label)),
  };
  return (
    others.length > 0 &&
    card(
      { title: "Other machines" },
      table(others, (machine) => machine.key, columns),
    )
  );
}

function counts({ counts: { store, ...groups } }) {
  const group = ([name, found]) => {
    const rows = Object.entries(found).map(([state, count]) =>
      h(
        "li",
        ["messages", "dropped"].includes(name) ? h("span", state) : stateOf(state),
        h("b", number(count)),
      ),
    );
    return card(
      { title: name[0].toUpperCase() + name.slice(1) },
      rows.length ? h("ul.tally", rows) : nothing("None yet."),
    );
  };
  return h(
    ".tiles",
    Object.entries(groups)
      .filter(([name, found]) => name !== "dropped" || sum(found))
      .map(group),
  );
}
