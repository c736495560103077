// Whether Tenfour itself is well, and the switch that stops all waking.

import { h } from "../dom.js";
import { bytes, duration, folder, number } from "../format.js";
import { occasional, redraw } from "../live.js";
import { button } from "../parts/actions.js";
import { resumeWakes } from "../parts/decisions.js";
import { card, heading, nothing, prose, stateOf, table } from "../parts/layout.js";
import { call } from "../wire.js";

export const title = "Health";

const doctor = occasional("room_doctor", 600); // It reads the whole store, and starts each host's helper.

export const load = () => call("status");

export function render(status) {
  const pause = button("Pause all wakes", () => call("pause"));
  return [
    heading(
      title,
      ["The store is in ", h("code", folder(status.home))],
      status.paused ? resumeWakes() : pause,
    ),
    h(".stack", figures(status), checks(), links(status), counts(status)),
  ];
}

const sum = (counts) => Object.values(counts).reduce((total, count) => total + count, 0);

function figures({ counts, latency_ms: latency }) {
  const delay = (ms) => (ms === undefined ? "–" : ms < 10 ? `${ms} ms` : duration(ms / 1000));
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
      Result: (check) => stateOf(check.ok ? "ok" : "failed"),
      Detail: (check) => prose(check.detail.split(" ").map(folder).join(" ")),
    });
  return card({ title: "Doctor", tools: again }, rows ?? nothing(error?.message ?? "Checking…"));
}

function links() {
  const advice =
    "No machine is linked. To link one: `tenfour create ops --secret S` here, and `tenfour join ops --secret S` there.";
  return card({ title: "Links" }, nothing(advice));
}

function counts({ counts: { store, ...groups } }) {
  const group = ([name, found]) => {
    const rows = Object.entries(found).map(([state, count]) =>
      h("li", name === "messages" ? h("span", state) : stateOf(state), h("b", number(count))),
    );
    return card(
      { title: name[0].toUpperCase() + name.slice(1) },
      rows.length ? h("ul.tally", rows) : nothing("None yet."),
    );
  };
  return h(".tiles", Object.entries(groups).map(group));
}
