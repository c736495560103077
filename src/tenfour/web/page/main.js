import { guardClicks, withClickGuard } from "./clicks.js";
import { render } from "./dom.js";
import { frame } from "./frame.js";
import { onKey } from "./keys.js";
import { run, state } from "./live.js";
import { notifyOfNew } from "./notifications.js";
import { keepingPlace } from "./parts/reading.js";
import { applyTheme } from "./theme.js";
import { viewOf } from "./views/index.js";
import { countNeeds } from "./views/needs.js";
import { takeToken } from "./wire.js";

let drawnView;

function draw() {
  const count = state.needs ? countNeeds(state.needs) : 0;
  const view = state.shown && viewOf(state.shown.route);
  document.title = `${count ? `(${count}) ` : ""}${view ? `${view.title} · ` : ""}Tenfour`;
  const change = () => keepingPlace(() => render(document.getElementById("room"), frame(state, view, count)));
  // The user expects a view that they have just opened to be new.
  if (view === drawnView) withClickGuard(change);
  else change();
  drawnView = view;
  if (state.needs) notifyOfNew(state.needs.notifications);
}

applyTheme();
takeToken();
guardClicks();
addEventListener("keydown", onKey);
run({ draw, load: async (route, earlier) => viewOf(route).load?.(route, earlier) });
