// What is around every view: the navigation, the state of the connection, and the locked page.

import { h } from "./dom.js";
import { showKeys } from "./keys.js";
import { resumeWakes } from "./parts/decisions.js";
import { icon } from "./parts/icons.js";
import { empty, prose } from "./parts/layout.js";
import { href } from "./route.js";
import { switchTheme } from "./theme.js";
import { TABS } from "./views/index.js";

export function frame({ link, needs, shown }, view, count) {
  if (link === "locked") {
    const advice =
      "Run `tenfour web`, and open the address that it prints. This tab then carries on by itself.";
    return h("main.alone", empty("lock", "This page needs its token", advice));
  }
  if (!shown)
    return h("main.alone", empty("health", "Connecting", "Check that `tenfour web` is still running."));
  return h(
    ".frame",
    sidebar(view, count, link, needs),
    h(
      "main",
      link === "offline" && banner("bad", "Connection lost. Trying again: is `tenfour web` still running?"),
      needs?.mail.paused &&
        banner("warn", "Wakes are paused. Mail is stored, and wakes nobody.", resumeWakes()),
      h(".view", { key: shown.route.view }, content(view, shown)),
    ),
  );
}

const banner = (tone, text, action) =>
  h(`.banner.${tone}`, { key: tone, role: "alert" }, h("span", prose(text)), action);

function content(view, { route, data, error }) {
  try {
    return error ? fault(error, view) : view.render(data, route);
  } catch (thrown) {
    reportError(thrown); // A replay file can hold anything, and must not take the navigation with it.
    return fault(thrown, view);
  }
}

function fault(error, view) {
  const back = h("a.button", { href: href({ view: view.tab }) }, "Go back");
  return empty("alert", "That cannot be shown", error.message, back);
}

function sidebar(view, count, link, needs) {
  const tab = ({ view: name, title, short }, index) =>
    h(
      "a.tab",
      { href: href({ view: name }), "aria-current": view.tab === name && "page", "aria-label": title },
      icon(name),
      h("span.long", title),
      h("span.short", short ?? title),
      name === "needs" && count ? h("span.count", count > 999 ? "999+" : count) : h("kbd", index + 1),
    );
  const tool = (name, label, onclick) =>
    h("button.plain", { onclick, title: label, "aria-label": label }, icon(name));
  return h(
    "nav.sidebar",
    { "aria-label": "Views" },
    h(".brand", h("img", { src: "icon.svg", alt: "" }), "Tenfour"),
    TABS.map(tab),
    h(
      "footer",
      h("span.state", { class: link === "live" ? "good" : "bad" }, link === "live" ? needs?.name : "offline"),
      tool("theme", "Light or dark", switchTheme),
      tool("keyboard", "Keyboard short cuts", showKeys),
    ),
  );
}
