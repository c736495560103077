import { h } from "../dom.js";

const ring = (x, y, r) => `M${x - r} ${y}a${r} ${r} 0 1 0 ${2 * r} 0a${r} ${r} 0 1 0 ${-2 * r} 0`;

// Strokes on a grid of 16.
const PATHS = {
  needs: "M2 9l1.8-5.5h8.4L14 9v4H2zM2 9h3.5l1 1.5h3l1-1.5H14",
  agents: `${ring(6, 5.5, 2.5)}M1.5 13.5a4.5 3.5 0 0 1 9 0M11 3.2a2.5 2.5 0 0 1 0 4.6M12.5 10.5q2 .9 2 3`,
  conversations: "M2 3h12v8H7.5l-3 2.5V11H2z",
  files: "M3.5 2H9l3.5 3.5V14h-9zM9 2v3.5h3.5",
  runs: `${ring(3.5, 8, 1.8)}${ring(12.5, 3.8, 1.8)}${ring(12.5, 12.2, 1.8)}M5.2 7.2l5.6-2.6M5.2 8.8l5.6 2.6`,
  health: "M1.5 8.5h3l2-5.5 3 10 2-4.5h3",
  board: "M2 2.5h12v11H2zM6 2.5v11M10 2.5v11",
  check: "M3 8.5l3.5 3.5L13 4.5",
  alert: `${ring(8, 8, 6)}M8 5v3.5M8 11v.1`,
  lock: "M3.5 7.5h9v6h-9zM5.5 7.5V5a2.5 2.5 0 0 1 5 0v2.5",
  search: `${ring(7, 7, 4.5)}M10.5 10.5L14 14`,
  theme: "M13.5 9.5a5.8 5.8 0 1 1-7-7 5.2 5.2 0 0 0 7 7z",
  keyboard: "M1.5 4h13v8.5h-13zM4.5 6.8v.1M8 6.8v.1M11.5 6.8v.1M5 10h6",
  back: "M10 3L5 8l5 5",
  close: "M4 4l8 8M12 4l-8 8",
};

export const icon = (name) =>
  h("svg.icon", { viewBox: "0 0 16 16", "aria-hidden": true }, h("path", { d: PATHS[name] }));
