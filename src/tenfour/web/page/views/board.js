// A project's task board and its notes. Their text may come from any agent.

import { h } from "../dom.js";
import { folder, number } from "../format.js";
import { agentLink } from "../parts/activity.js";
import { card, heading, joined, link, matching, nothing, search, some, tag, when } from "../parts/layout.js";
import { clipped } from "../parts/values.js";
import { go, href } from "../route.js";
import { call } from "../wire.js";

export const title = "Board";

/**
 * @typedef {object} Task The fields of Tenfour's record that are used here.
 * @property {string} id
 * @property {string} title
 * @property {string} state
 * @property {string | null} owner
 * @property {boolean} ready
 * @property {string[]} after
 * @property {string[]} files
 * @property {string | null} held_back_by
 *
 * @typedef {{view: string, project?: string, tasks?: string, note?: string, q?: string}} Route
 * @typedef {{name: string, folder: string}} Project
 * @typedef {{key: string, text: string | null, version: number, author: string, time: string}} Note
 */

const COLUMNS = ["Waiting", "Ready", "In progress", "Failed", "Done lately"];

/** @param {Route} route */
export function load({ project, tasks, note }) {
  return call("room_board", { project, note, limit: Number(tasks) || undefined });
}

/** @type {(task: Task) => string} */
function columnOf({ state, ready }) {
  if (state === "completed") return "Done lately";
  if (state === "queued") return ready ? "Ready" : "Waiting";
  return state === "accepted" || state === "in_progress" ? "In progress" : "Failed";
}

/** @param {string} id */
const threadOf = (id) => ({ view: "conversations", thread: id });

/** @param {Task} task */
function taskCard({ id, title: text, state, owner, after, files, held_back_by: heldBackBy }) {
  const earlier = joined(after.map((other) => link(threadOf(other), other)));
  return h(
    "article.task",
    { key: id, tabindex: -1, "data-row": true },
    h("a.name", { href: href(threadOf(id)), dir: "auto" }, text),
    h(
      "p.quiet.small",
      h("code", id),
      owner && [" · ", agentLink(owner)],
      state === "cancelled" && tag(state),
    ),
    state === "queued" && after.length > 0 && h("p.quiet.small", "after ", earlier),
    heldBackBy && h("p.small.bad.toned", "held back by ", link(threadOf(heldBackBy), heldBackBy)),
    files.length > 0 && h("p.quiet.mono", files.join(", ")),
  );
}

/**
 * @param {Note[]} notes
 * @param {Route} route
 */
function notesCard(notes, route) {
  /** @param {Note} note */
  const row = ({ key, text, version, author, time }) =>
    h(
      "article.note",
      { key, tabindex: -1, "data-row": true },
      h(
        "a.name",
        { href: href({ ...route, note: !text && key }), "aria-expanded": String(Boolean(text)) },
        key,
      ),
      h("p.quiet.small", `version ${version}, by ${author}, `, when(time)),
      text && clipped(text),
    );
  const [shown, rest] = some(matching(notes, route, (/** @type {Note} */ each) => [each.key, each.author]));
  const none = route.q
    ? "None fits that filter."
    : "There is no note yet. Write one: `tenfour note set KEY TEXT`.";
  return card(
    { title: "Notes", count: notes.length, tools: null },
    shown.length ? shown.map(row) : nothing(none),
    rest,
  );
}

/**
 * @param {Project[]} projects
 * @param {string} chosen
 */
function projectPicker(projects, chosen) {
  const onchange = (/** @type {{target: HTMLSelectElement}} */ { target }) =>
    go({ view: "board", project: target.value });
  const options = projects.map(({ name }) =>
    h("option", { key: `${name} ${name === chosen}`, value: name, selected: name === chosen }, name),
  );
  return projects.length > 1 && h("select", { "aria-label": "Project", onchange }, options);
}

/**
 * @param {object} page
 * @param {Project[]} page.projects
 * @param {string} page.project
 * @param {Task[]} page.tasks
 * @param {boolean} page.has_more
 * @param {Task[]} page.completed
 * @param {Note[]} page.notes
 * @param {Route} route
 */
export function render({ projects, project, tasks, has_more: hasMore, completed, notes }, route) {
  const all = [...tasks, ...completed];
  /** @type {Task[]} */
  const shown = matching(all, route, (/** @type {Task} */ each) => [
    each.id,
    each.title,
    each.owner,
    each.files,
  ]);
  const groups = Map.groupBy(shown, columnOf);
  const columns = COLUMNS.filter((name) => name !== "Failed" || groups.has(name)).map((name) => {
    const found = groups.get(name) ?? [];
    return card(
      { title: name, count: found.length, tools: null },
      found.length ? found.map(taskCard) : nothing("None."),
    );
  });
  const more = link({ ...route, tasks: 2 * tasks.length }, "Show more");
  const place = projects.find(({ name }) => name === project)?.folder ?? "";
  return [
    heading(
      title,
      `${project}, in ${folder(place)}`,
      projectPicker(projects, project),
      search("Filter", route),
    ),
    h(
      ".stack",
      all.length
        ? h(".board", columns)
        : card(
            { title: "Tasks", count: 0, tools: null },
            nothing('There is no task yet. Add one: `tenfour task add "TEXT"`.'),
          ),
      hasMore && h("p.nothing", `These are the oldest ${number(tasks.length)} tasks. `, more),
      notesCard(notes, route),
    ),
  ];
}
