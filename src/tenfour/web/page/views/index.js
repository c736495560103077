// A view has a title, `load(route, earlier)` and `render(data, route)`.

import { empty } from "../parts/layout.js";
import * as agent from "./agent.js";
import * as agents from "./agents.js";
import * as board from "./board.js";
import * as compare from "./compare.js";
import * as conversations from "./conversations.js";
import * as files from "./files.js";
import * as health from "./health.js";
import * as needs from "./needs.js";
import * as run from "./run.js";
import * as runs from "./runs.js";

const MAIN = { needs, agents, conversations, files, runs, health, board };

export const TABS = Object.entries(MAIN).map(([view, { title, short }]) => ({ view, title, short }));

const VIEWS = new Map([
  ...Object.entries(MAIN).map(([name, view]) => [name, { ...view, tab: name }]),
  ["agent", { ...agent, tab: "agents" }],
  ["run", { ...run, tab: "runs" }],
  ["compare", { ...compare, tab: "runs" }],
]);

const UNKNOWN = {
  title: "Not found",
  render: () => empty("search", "There is no such page", "Check the address, or choose a view."),
};

export const viewOf = (route) => VIEWS.get(route.view) ?? UNKNOWN;
