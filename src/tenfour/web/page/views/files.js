// Who holds what, who changed what, and what will not merge.

import { h } from "../dom.js";
import { clock, file, folder } from "../format.js";
import { occasional, redraw } from "../live.js";
import { breakReservation } from "../parts/decisions.js";
import {
  card,
  heading,
  joined,
  matching,
  nothing,
  party,
  search,
  table,
  tag,
  when,
} from "../parts/layout.js";
import { call } from "../wire.js";

export const title = "Files";

const conflicts = occasional("conflicts", 20); // It tries a merge for each pair of checkouts.

export const load = () => Promise.all([call("reservations"), call("room_edits"), call("room_overwrites")]);

export function render([allLeases, allEdits, allOverwrites], route) {
  const wordsOf = (each) => [each.path, each.holder, each.agent, each.reason, each.owner, each.by];
  const [leases, edits, overwrites] = [allLeases, allEdits, allOverwrites].map((items) =>
    matching(items, route, wordsOf),
  );
  const none = (advice) => nothing(route.q ? "None fits that filter." : advice);
  const mark = String(allEdits[0]?.time);
  const { value: clashes, error, time, isBusy, isStale } = conflicts({ mark });
  const tools = [
    time && h("span.quiet.small", `as of ${clock(time)}`),
    h("button", { "aria-busy": isBusy, onclick: () => redraw(conflicts({ now: true, mark })) }, "Try again"),
  ];
  return [
    heading(title, "Who holds what, and who changed what", search("Filter files", route)),
    h(
      ".stack",
      card(
        { title: "Coming merge conflicts", count: clashes?.length, tools },
        clashes?.length
          ? merges(clashes)
          : nothing(
              error?.message ??
                (clashes && !isStale
                  ? "None. The checkouts that were active in the last day merged cleanly."
                  : "Trying merges…"),
            ),
      ),
      card(
        { title: "Reservations", count: leases.length },
        leases.length
          ? held(leases)
          : none(
              "Nothing is reserved. Agents reserve files themselves, and so can you: `tenfour reserve src/auth/`.",
            ),
      ),
      overwrites.length > 0 &&
        card({ title: "Changed under a peer's command", count: overwrites.length }, overwritten(overwrites)),
      card(
        { title: "Latest edits" },
        edits.length
          ? changed(edits)
          : none(
              "No edits yet. They appear as agents change files, once `tenfour setup` has connected their hosts.",
            ),
      ),
    ),
  ];
}

const place = ({ checkout }) => checkout && h("span.quiet", folder(checkout));

function merges(clashes) {
  const side =
    (index) =>
    ({ agents, checkouts }) => [
      h("", joined(agents[index].map(party))),
      h(".quiet.small", folder(checkouts[index])),
    ];
  return table(clashes, ({ checkouts }) => checkouts.join(), {
    Files: ({ files }) => files.map((name) => h(".bad.toned", h("code", name))),
    Between: side(0),
    And: side(1),
  });
}

const held = (leases) =>
  table(leases, (lease) => `${lease.holder} ${lease.path} ${lease.queued}`, {
    Path: (lease) => [
      h("code", file(lease)),
      lease.shared && tag("shared"),
      lease.queued && tag("queued for", "warn"),
    ],
    Holder: (lease) => party(lease.holder),
    Reason: (lease) => lease.reason,
    Checkout: place,
    Since: (lease) => when(lease.since),
    Ends: (lease) => when(lease.expires) ?? (!lease.queued && h("span.quiet", "with its session")),
    "": (lease) => !lease.queued && breakReservation(lease),
  });

const overwritten = (changes) =>
  table(changes, (change) => `${change.id} ${change.path}`, {
    File: (change) => h("code", file(change)),
    Owner: (change) => party(change.owner),
    By: (change) => (change.by ? party(change.by) : h("span.quiet", "not known")),
    Checkout: place,
    When: (change) => when(change.time),
    Undo: (change) => (change.undone ? tag("undone") : h("code", `tenfour recover --id ${change.id}`)),
  });

const changed = (edits) =>
  table(edits, (edit) => `${edit.agent} ${edit.path}`, {
    File: (edit) => h("code", file(edit)),
    By: (edit) => party(edit.agent),
    Checkout: place,
    When: (edit) => when(edit.time),
  });
