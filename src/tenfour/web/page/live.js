// Keeps what is on screen true: waits for a change, loads the current view again, and reconnects.

import { current } from "./route.js";
import { call } from "./wire.js";

const REST_MS = 150;
const RETRY_MS = 1500;
const TICK_MS = 5000;
const CLOCK_MS = 1000;
const HIDDEN_MS = 3000;

/** `link` is connecting, live, offline or locked. `shown` is the route with its data, or its error. */
export const state = { link: "connecting", needs: null, shown: null };

let app;
let loads = 0;
let rouse = () => {};

export const redraw = () => app.draw();

let newest;

/** Ends once the page has been drawn, by this load or by one that overtook it. */
export function refresh() {
  newest = reload();
  return newest;
}

async function reload() {
  const [turn, route] = [++loads, current()];
  const earlier = state.shown?.route.view === route.view ? state.shown.data : undefined;
  const [needs, data] = await Promise.allSettled([
    call("room_needs", route.most ? { limit: Number(route.most) } : {}),
    app.load(route, earlier),
  ]);
  if (turn !== loads) return newest;
  const lost = [needs, data].map(({ reason }) => reason?.code).find(isLoss);
  state.link = lost ?? "live";
  if (!lost) {
    state.needs = needs.value ?? state.needs;
    state.shown = { route, data: data.value, error: needs.reason ?? data.reason };
  }
  redraw();
}

const isLoss = (code) => code === "offline" || code === "locked";

function rest(milliseconds) {
  return new Promise((done) => {
    rouse = done;
    setTimeout(done, milliseconds);
  });
}

export async function run(given) {
  app = given;
  addEventListener("hashchange", refresh);
  let since = null;
  document.addEventListener("visibilitychange", () => {
    since = null;
    rouse();
  });
  setInterval(() => document.hidden || redraw(), TICK_MS); // "2m ago" and a running step's bar grow old.
  setInterval(() => document.hidden || (document.querySelector(".doing, .track .busy") && redraw()), CLOCK_MS);
  while (true) {
    try {
      // A browser has few connections for one server, so a tab that nobody sees holds none.
      const stamp = await call("room_changes", { since: document.hidden ? null : since });
      const began = performance.now();
      if (stamp !== since || !document.hidden) await refresh(); // A link's round trip changes unannounced.
      since = state.link === "live" ? stamp : null;
      // However busy the agents are, the page leaves most of the time to them.
      await rest(document.hidden ? HIDDEN_MS : REST_MS + 2 * (performance.now() - began));
    } catch (error) {
      [since, state.link] = [null, error.code === "locked" ? "locked" : "offline"];
      redraw();
      await rest(RETRY_MS);
    }
  }
}

/**
 * For a call that is too slow to repeat at each change. The view is drawn again when it ends.
 * It is also repeated when `mark` changes, and until then its outcome `isStale`.
 */
export function occasional(method, seconds, params = {}) {
  let [ended, took, outcome] = [-Infinity, 0, {}];
  return ({ now = false, mark = "" } = {}) => {
    const isStale = outcome.time !== undefined && mark !== outcome.mark;
    const pause = isStale ? 2 * took : seconds * 1000;
    if (!outcome.isBusy && (now || Date.now() - ended >= pause)) {
      const time = Date.now();
      outcome = { ...outcome, isBusy: true };
      call(method, params)
        .then(
          (value) => ({ value }),
          (error) => ({ error }),
        )
        .then((found) => {
          [ended, took, outcome] = [Date.now(), Date.now() - time, { ...found, time, mark }];
          redraw();
        });
    }
    return { ...outcome, isStale };
  };
}
