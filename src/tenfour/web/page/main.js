import { render } from "./dom.js";
import { frame } from "./frame.js";
import { onKey } from "./keys.js";
import { run, state } from "./live.js";
import { applyTheme } from "./theme.js";
import { viewOf } from "./views/index.js";
import { countNeeds } from "./views/needs.js";
import { takeToken } from "./wire.js";

function draw() {
  const count = state.needs ? countNeeds(state.needs) : 0;
  const view = state.shown && viewOf(state.shown.route);
  document.title = `${count ? `(${count}) ` : ""}${view ? `${view.title} · ` : ""}Tenfour`;
  render(document.getElementById("room"), frame(state, view, count));
}

applyTheme();
takeToken();
addEventListener("keydown", onKey);
run({ draw, load: async (route, earlier) => viewOf(route).load?.(route, earlier) });
