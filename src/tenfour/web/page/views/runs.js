// The list of runs, and opening an exported one.

import { h } from "../dom.js";
import { perform } from "../parts/actions.js";
import { card, empty, heading, link, stateOf, table, when } from "../parts/layout.js";
import { go } from "../route.js";
import { call } from "../wire.js";

export const title = "Runs";

const PAGE = 100;
const MOST_MIB = 4; // A call holds 8, and quoting can double it.

const limitOf = (route) => Number(route.limit) || PAGE;

export const load = (route) => call("room_runs", { limit: limitOf(route) });

export function render(runs, route) {
  if (!runs.length) {
    const advice =
      "Start one with `tenfour run FLOW`, and watch it here. Or open a file from `tenfour replay export`.";
    return [heading(title, null, importer()), empty("runs", "No runs yet", advice)];
  }
  const rows = table(runs, (run) => run.id, {
    Flow: (run) => h("span.name", link({ view: "run", id: run.id }, run.flow)),
    State: (run) => stateOf(run.state),
    Run: (run) => h("code", run.id),
    "Forked from": ({ id, parent }) =>
      parent && [h("code", parent), " ", link({ view: "compare", a: parent, b: id }, "Compare")],
    Started: (run) => when(run.time),
  });
  const more = { ...route, limit: limitOf(route) + PAGE, all: 1 };
  return [
    heading(title, "Each is on record, and can be forked at any step", importer()),
    h(
      ".stack",
      card(
        { title: "Newest first" },
        rows,
        runs.length === limitOf(route) && h("p.nothing", link(more, "Older runs")),
      ),
    ),
  ];
}

function importer() {
  const onchange = ({ target }) =>
    perform(target, async () => {
      const [chosen] = target.files;
      target.value = "";
      if (chosen.size > MOST_MIB * 2 ** 20) {
        throw new Error(
          `That is over the page's limit of ${MOST_MIB} MiB. Use \`tenfour replay inspect FILE\`.`,
        );
      }
      go({ view: "run", id: await call("room_open", { name: chosen.name, text: await chosen.text() }) });
    });
  return h("label.button", "Open a replay…", h("input.unseen", { type: "file", accept: ".json", onchange }));
}
