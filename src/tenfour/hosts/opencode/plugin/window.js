// The half of Tenfour's plugin that runs in OpenCode's window. The server cannot see what is on the screen.

import { parseArgs } from "node:util";
// @ts-expect-error OpenCode provides this module.
import { createElement, insert, setProp } from "@opentui/solid";
// @ts-expect-error OpenCode provides this module.
import { createEffect, createRoot, createSignal } from "solid-js";

/** @import { View, WindowApi } from "./types.js" */

const NOTICE_LINES = 4;

/** Returns what the command line chose, which OpenCode itself applies only to a prompt that is typed. */
function launchOptions() {
  const type = /** @type {const} */ ("string");
  const options = { agent: { type }, model: { type, short: "m" }, session: { type, short: "s" } };
  const { values } = parseArgs({ options, strict: false });
  const [providerID, ...rest] = String(values.model ?? "").split("/");
  return {
    agent: values.agent ? String(values.agent) : undefined,
    model: providerID ? { providerID, modelID: rest.join("/") } : undefined,
    session: values.session && !values.fork ? String(values.session) : undefined,
  };
}

/** @param {WindowApi} api */
async function tui(api) {
  const channel = new BroadcastChannel("tenfour");
  const [notice, setNotice] = createSignal("");
  let { session: resuming, ...choices } = launchOptions();

  function report() {
    const { name, params } = api.route.current;
    if (name === "session") resuming = undefined;
    const conversation = params?.sessionID ?? resuming;
    // With --continue, the id is a placeholder at first. Other routes are pages of plugins.
    if (name !== "home" && !conversation?.startsWith("ses")) return;
    /** @type {View} */
    const view = { folder: process.cwd(), conversation, choices };
    channel.postMessage({ view });
  }

  channel.onmessage = ({ data }) => {
    if (data.hasStarted) report();
    if (data.show) api.route.navigate("session", { sessionID: data.show });
    if (data.notice !== undefined) setNotice(data.notice);
  };
  api.lifecycle.onDispose(() => channel.close());
  createRoot((/** @type {() => void} */ dispose) => {
    api.lifecycle.onDispose(dispose);
    createEffect(report);
  });
  api.slots.register({
    slots: {
      app_bottom() {
        const text = createElement("text");
        setProp(text, "maxHeight", NOTICE_LINES);
        setProp(text, "marginLeft", 2);
        createEffect(() => setProp(text, "fg", api.theme.current.textMuted));
        createEffect(() => setProp(text, "visible", Boolean(notice())));
        insert(text, notice);
        return text;
      },
    },
  });
}

export default { id: "tenfour", tui };
