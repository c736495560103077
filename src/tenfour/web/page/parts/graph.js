// Boxes in columns, with an arrow for each edge. It draws both a run and who waits on whom.

import { h } from "../dom.js";

const [WIDTH, HEIGHT, ACROSS, DOWN] = [148, 46, 40, 12];

/** A node has `id`, `after` (the ids whose arrows point at it), `href`, `tone`, `note` and `isChosen`. */
export function graph(label, ...groups) {
  return h(".graph", { role: "group", "aria-label": label }, groups.map(canvas));
}

function canvas(nodes) {
  const places = arrange(nodes);
  const spots = [...places.values()];
  const size = (axis, box) => spots.reduce((most, spot) => Math.max(most, spot[axis]), 0) + box;
  const edges = nodes.flatMap(({ id, after }) =>
    after.map((from) => arrow(places.get(from), places.get(id), spots)),
  );
  const box = ({ id, href, tone, note, isChosen }) => {
    const { x, y } = places.get(id);
    const style = `left: ${x}px; top: ${y}px; width: ${WIDTH}px; height: ${HEIGHT}px`;
    const props = { key: id, href, class: tone, style, title: id, "aria-current": isChosen };
    return h(
      "a.node",
      props,
      h("b", id),
      h("span.state", { class: tone }, note),
      isChosen && h("i", { created: reveal }),
    );
  };
  return h(
    ".canvas",
    { style: `width: ${size("x", WIDTH)}px; height: ${size("y", HEIGHT)}px` },
    h("svg", { "aria-hidden": true }, h("path", { d: edges.join("") })),
    nodes.map(box),
  );
}

/** Scrolls the graph alone. `scrollIntoView` would also move the page away from the timeline. */
function reveal({ parentNode: box }) {
  const view = box.closest(".graph");
  const within = (now, start, size, room) =>
    start < now || start + size > now + room ? start - (room - size) / 2 : now;
  view.scrollTo(
    within(view.scrollLeft, box.offsetLeft, WIDTH, view.clientWidth - ACROSS),
    within(view.scrollTop, box.offsetTop, HEIGHT, view.clientHeight - ACROSS),
  );
}

/** Each node goes one column past those before it, and as level with them as there is room for. */
function arrange(nodes) {
  const byId = new Map(nodes.map((node) => [node.id, node]));
  const depths = new Map();
  const depthOf = (id) => {
    if (!depths.has(id)) {
      depths.set(id, -1); // Agents can wait in a ring.
      depths.set(id, Math.max(-1, ...byId.get(id).after.map(depthOf)) + 1);
    }
    return depths.get(id);
  };
  const places = new Map();
  for (const [depth, column] of [...Map.groupBy(nodes, ({ id }) => depthOf(id))].sort(([a], [b]) => a - b)) {
    const level = ({ after }) => {
      const heights = after.map((id) => places.get(id)?.y ?? 0);
      return heights.reduce((sum, y) => sum + y, 0) / (heights.length || 1);
    };
    let free = 0;
    for (const node of column.sort((a, b) => level(a) - level(b))) {
      const y = Math.max(free, Math.round(level(node)));
      places.set(node.id, { x: depth * (WIDTH + ACROSS), y });
      free = y + HEIGHT + DOWN;
    }
  }
  return places;
}

function arrow(from, to, spots) {
  const way = to.x > from.x ? 1 : -1;
  const middle = HEIGHT / 2 + (way < 0 ? 10 : 0); // An arrow back keeps clear of the one forth.
  const [x1, x2] = way > 0 ? [from.x + WIDTH, to.x - 2] : [from.x, to.x + WIDTH + 2];
  const [y1, y2] = [from.y + middle, to.y + middle];
  const bend = (way * ACROSS) / 2;
  const head = `m${-5 * way} -4l${5 * way} 4l${-5 * way} 4`;
  if (Math.abs(x2 - x1) <= ACROSS)
    return `M${x1} ${y1}C${x1 + bend} ${y1} ${x2 - bend} ${y2} ${x2} ${y2}${head}`;
  // Where a box is in its way, it runs in the gap below.
  const obstacle = spots.find(({ x, y }) => (x - from.x) * (to.x - x) > 0 && y < y1 && y1 < y + HEIGHT);
  const lane = obstacle ? obstacle.y + HEIGHT + DOWN / 2 : y1;
  const out = `C${x1 + bend} ${y1} ${x1 + bend} ${lane} ${x1 + 2 * bend} ${lane}`;
  return `M${x1} ${y1}${out}H${x2 - 2 * bend}C${x2 - bend} ${lane} ${x2 - bend} ${y2} ${x2} ${y2}${head}`;
}
