// Tells the user through the browser's notifications when something new needs them, if they are elsewhere.

import { h } from "./dom.js";
import { redraw } from "./live.js";
import { go } from "./route.js";

const MOST_AT_ONCE = 3;

/** @typedef {{key: string, title: string, text: string}} Need */

/** @type {Set<string> | null} What needed the user at the last look. */
let known = null;

/** @param {Need} need */
function show({ key, title, text }) {
  // With the same tag, several tabs raise one notification between them.
  const shown = new Notification(title, { tag: key, body: text, icon: "icon.svg" });
  shown.onclick = () => {
    window.focus();
    go({ view: "needs" });
    shown.close();
  };
}

/** @param {Need[]} needs All that needs the user now. */
export function notifyOfNew(needs) {
  const fresh = needs.filter(({ key }) => known && !known.has(key));
  known = new Set(needs.map(({ key }) => key));
  const isLooking = document.hasFocus() && document.querySelector(".tab[aria-current] .count");
  if (!fresh.length || isLooking || window.Notification?.permission !== "granted") return;
  if (fresh.length <= MOST_AT_ONCE) fresh.forEach(show);
  else show({ key: fresh[0].key, title: `${fresh.length} things need you`, text: fresh[0].title });
}

/** A browser asks for the user's permission only after a click. */
export function notificationSwitch() {
  const onclick = () => Notification.requestPermission().then(redraw);
  return window.Notification?.permission === "default" && h("button", { onclick }, "Turn on notifications");
}
